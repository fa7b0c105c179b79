#include "ops/table.h"

#include <algorithm>

#include "ops/registry.h"
#include "ops/user_op.h"

namespace tenfuse {
namespace ops {
namespace {

/// An in-place op answers with its twin's.
Overloads overloads_or_twins(const OpTable& table, std::string_view name) {
  const auto twin = pure_twin(table, name);
  return TableAccess::overloads(table, twin ? *twin : name);
}

std::optional<std::vector<OrderedArgument>> order_for(const Schema& schema, std::span<const std::string> names) {
  std::vector<OrderedArgument> ordered;
  std::size_t placed = 0;
  for (const Parameter& parameter : schema.parameters) {
    std::size_t position = ordered.size();
    if (position >= names.size() || !names[position].empty() || parameter.keyword_only) {
      position = std::ranges::find(names, parameter.name) - names.begin();
    }
    if (position < names.size()) {
      ordered.emplace_back(std::in_place_index<0>, static_cast<int>(position));
      ++placed;
    } else if (parameter.default_value) {
      ordered.emplace_back(std::in_place_index<1>, *parameter.default_value);
    } else {
      return std::nullopt;
    }
  }
  return placed == names.size() ? std::optional(std::move(ordered)) : std::nullopt;
}

template <typename Function>
Meaning meaning_of(const std::string& schema, Function function) {
  int count = 0;
  try {
    expect(function != nullptr, "it has no function");
    count = parse_schema(schema).results;
  } catch (const Error& error) {
    fail("cannot add the op '{}': {}", schema, error.message());
  }
  return [function = std::move(function), count, is_list = schema.ends_with("[]")](Call& call) -> Value {
    const std::vector<Buffer> buffers = results_of(call, function);
    expect(is_list || std::cmp_equal(buffers.size(), count), "its function gave {} results, but its schema has {}",
           buffers.size(), count);
    if (count == 1 && !is_list) return buffers.front();
    return Values(buffers.begin(), buffers.end());
  };
}

}  // namespace

Overloads TableAccess::overloads(const OpTable& table, std::string_view name) {
  Overloads found;
  for (const UserOps* user = table.added_.get(); user; user = user->earlier.get()) {
    if (name_in(user->entry.text()) == name) found.push_back(&user->entry);
  }
  if (const Overloads* built_in = built_in_ops().find(name))
    found.insert(found.end(), built_in->begin(), built_in->end());
  return found;
}

Traits traits_of(const OpTable& table, std::string_view name) {
  Traits traits;
  bool other = false;
  for (const Entry* entry : TableAccess::overloads(table, name)) {
    const Kind kind = entry->kind();
    traits.elementwise |= kind == Kind::elementwise;
    traits.view |= kind == Kind::view;
    traits.assertion |= kind == Kind::assertion;
    other |= kind == Kind::plain || kind == Kind::selection;
  }
  traits.elementwise &= !other;
  return traits;
}

std::optional<std::string> pure_twin(const OpTable& table, std::string_view name) {
  if (!name.ends_with('_') || !TableAccess::overloads(table, name).empty()) return std::nullopt;
  if (name == "aten::resize_") return "tenfuse::resized";
  std::string twin(name);
  if (const auto augmented = twin.find("::__i"); augmented != std::string::npos) {
    twin.erase(augmented + std::string_view("::__").size(), 1);
  } else {
    twin.pop_back();
  }
  return TableAccess::overloads(table, twin).empty() ? std::nullopt : std::optional(std::move(twin));
}

std::optional<std::vector<OrderedArgument>> order_arguments(const OpTable& table, std::string_view name,
                                                            std::span<const std::string> names) {
  const Overloads overloads = overloads_or_twins(table, name);
  if (!overloads.empty() && std::ranges::all_of(names, &std::string::empty)) {
    // Only the types can tell the overload, and with it the defaults.
    std::vector<OrderedArgument> ordered;
    for (std::size_t k = 0; k < names.size(); ++k) ordered.emplace_back(std::in_place_index<0>, static_cast<int>(k));
    return ordered;
  }
  for (const Entry* entry : overloads) {
    if (auto ordered = order_for(entry->schema(), names)) return ordered;
  }
  return std::nullopt;
}

std::vector<std::string> schemas_of(const OpTable& table, std::string_view name) {
  std::vector<std::string> schemas;
  for (const Entry* entry : overloads_or_twins(table, name)) schemas.push_back(entry->text());
  return schemas;
}

}  // namespace ops

OpTable& OpTable::add(const std::string& schema, OpFunction function) {
  added_ = std::make_shared<const ops::UserOps>(schema, ops::meaning_of(schema, std::move(function)), added_);
  return *this;
}

OpTable& OpTable::add_scheduled(const std::string& schema, NestFunction function) {
  added_ = std::make_shared<const ops::UserOps>(schema, ops::meaning_of(schema, std::move(function)), added_);
  return *this;
}

bool OpTable::contains(const std::string& name) const { return !ops::overloads_or_twins(*this, name).empty(); }

std::vector<std::string> OpTable::names() const {
  std::vector<std::string> names;
  for (const ops::Entry& entry : ops::built_in_ops().entries()) names.emplace_back(ops::name_in(entry.text()));
  for (const ops::UserOps* user = added_.get(); user; user = user->earlier.get()) {
    names.emplace_back(ops::name_in(user->entry.text()));
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

bool OpArguments::is_none(int position) const { return call_->is_none(position); }
Buffer OpArguments::tensor(int position) const { return call_->tensor(position); }
std::vector<Buffer> OpArguments::tensors(int position) const { return call_->tensors(position); }
Expr OpArguments::number(int position, DType dtype) const { return call_->number(position, dtype); }
Size OpArguments::size(int position) const { return call_->size(position); }
Sizes OpArguments::sizes(int position) const { return call_->sizes(position); }
bool OpArguments::flag(int position) const { return call_->flag(position); }
std::string OpArguments::text(int position) const { return call_->text(position); }

void OpArguments::require_le(const Size& a, const Size& b, const std::string& fault) const {
  call_->require_le(a, b, "{}", fault);
}

void OpArguments::require_equal(const Size& a, const Size& b, const std::string& fault) const {
  call_->require_equal(a, b, "{}", fault);
}

void OpArguments::require_sizes(int position, const Sizes& sizes) const {
  call_->require_sizes(tensor(position), sizes, ("'" + call_->parameter_name(position) + "'").c_str());
}

}  // namespace tenfuse
