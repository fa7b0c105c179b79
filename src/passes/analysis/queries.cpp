#include "passes/analysis/queries.h"

#include <charconv>

#include "ops/schema.h"

namespace tenfuse::passes {
namespace {

bool is_container(const ir::Type& type) {
  return type.is(Kind::list) || (type.is(Kind::named) && type.name().starts_with("Dict"));
}

/// An `out=` argument comes after all the parameters of the schema. We cannot compile one, so it matters only that the
/// node is not dropped as unused.
bool has_out_argument(const Node& node, const OpTable& table) {
  if (node.is_used() || node.inputs().size() < 2 || !node.inputs().back()->type().is_tensor()) return false;
  return std::ranges::none_of(ops::schemas_of(table, node.kind()), [&](const std::string& schema) {
    const std::vector<ops::Parameter> parameters = ops::parse_schema(schema).parameters;
    return parameters.size() >= node.inputs().size() && !parameters[node.inputs().size() - 1].keyword_only;
  });
}

}  // namespace

const OpTable& table_of(const PassOptions& options) {
  static const OpTable kBuiltIn;
  return options.ops ? *options.ops : kBuiltIn;
}

bool constructs(const Node& node) { return is_any(node, {ir::kListConstruct, ir::kTupleConstruct, kDictConstruct}); }

bool passes_objects(const Node& node) {
  if (is_any(node, {ir::kListUnpack, ir::kTupleUnpack, ir::kGetAttr, "prim::TupleIndex", "prim::TupleSlice",
                    "prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional",
                    "aten::__getitem__", "aten::list", "aten::keys"})) {
    return true;
  }
  return is_any(node, {"aten::add", "aten::mul", "aten::slice", "aten::copy", "aten::values"}) &&
         !node.inputs().empty() && is_container(node.input(0)->type());
}

bool changes_container(const Node& node) {
  if (node.inputs().empty()) return false;
  if (node.kind().ends_with('_') && !node.kind().ends_with("__")) return is_container(node.input(0)->type());
  return is_any(node, {"aten::append", "aten::extend", "aten::insert", "aten::pop", "aten::_set_item", "aten::clear",
                       "aten::reverse", "aten::Delete", "aten::remove", "aten::update"});
}

bool is_in_place(const Node& node, const OpTable& table) {
  return node.kind().ends_with('_') && !node.inputs().empty() && !changes_container(node) &&
         ops::pure_twin(table, node.kind());
}

bool is_in_place_view(const Node& node, const OpTable& table) {
  return is_in_place(node, table) && ops::traits_of(table, *ops::pure_twin(table, node.kind())).view;
}

bool is_pure(const Node& node, const OpTable& table) {
  if (node.is(ir::kConstant) || constructs(node) || passes_objects(node)) return true;
  if (node.attribute(ir::kDataSizes)) return false;
  if (!node.blocks().empty()) {
    for (const auto& block : node.blocks()) {
      for (const Node* inner : *block) {
        if (!is_pure(*inner, table)) return false;
      }
    }
    return true;
  }
  if (is_any(node, {"prim::Uninitialized", "prim::ConstantChunk", "aten::format", "aten::_grad_sum_to_size"}))
    return true;
  return table.contains(node.kind()) && !ops::traits_of(table, node.kind()).assertion && !changes_container(node) &&
         !is_in_place(node, table) && !has_out_argument(node, table);
}

bool is_frozen(const Value* container, const OpTable& table) {
  if (container->type().is(Kind::tuple) && container->node()->is(ir::kTupleConstruct)) return true;
  const Node& producer = *container->node();
  if (producer.is(ir::kParam) || !producer.blocks().empty() || passes_objects(producer) ||
      changes_container(producer)) {
    return false;
  }
  return std::ranges::all_of(container->uses(), [&](const ir::Use& use) {
    const Node& user = *use.user;
    if (user.is(ir::kReturn)) return !user.owner().parent();
    if (is_any(user, {ir::kListUnpack, ir::kTupleUnpack, "aten::__getitem__", "aten::len"})) return true;
    return table.contains(user.kind()) && !constructs(user) && !passes_objects(user) && !changes_container(user);
  });
}

bool is_within(const Value* value, const Node& node) {
  const Node* around = value->node()->owner().parent();
  while (around != nullptr && around != &node) around = around->owner().parent();
  return around != nullptr;
}

Value* given(const Node& node, std::size_t index) {
  if (index >= node.inputs().size()) return nullptr;
  Value* input = node.input(index);
  return input->type().is(Kind::none) || (input->constant() && input->constant()->is_none()) ? nullptr : input;
}

std::optional<std::int64_t> int_of(const Value* value) {
  return value && value->constant() ? value->constant()->as_int() : std::nullopt;
}

std::optional<Sizes> ints_of(const Value* value) {
  if (value == nullptr) return std::nullopt;
  if (value->constant() != nullptr) return value->constant()->as_ints();
  const auto may_change = [](const ir::Use& use) { return use.index == 0 && changes_container(*use.user); };
  if (value->node() == nullptr || !value->node()->is(ir::kListConstruct) ||
      std::ranges::any_of(value->uses(), may_change))
    return std::nullopt;
  Sizes sizes;
  for (const Value* element : value->node()->inputs()) {
    const auto number = int_of(element);
    if (!number) return std::nullopt;
    sizes.emplace_back(*number);
  }
  return sizes;
}

bool is_default(const Value* value, std::int64_t usual) {
  if (value == nullptr || int_of(value) == usual) return true;
  const auto sizes = ints_of(value);
  return sizes && *sizes == Sizes(sizes->size(), usual);
}

std::optional<bool> bool_of(const Value* value) {
  const bool* flag = value && value->constant() ? value->constant()->as<bool>() : nullptr;
  return flag ? std::optional(*flag) : std::nullopt;
}

std::optional<double> number_of(const Value* value) {
  if (!value || !value->constant()) return std::nullopt;
  if (const auto integer = int_of(value)) return static_cast<double>(*integer);
  if (const auto flag = bool_of(value)) return *flag ? 1 : 0;
  if (const double* real = value->constant()->as<double>()) return *real;
  const Tensor* tensor = value->constant()->as<Tensor>();
  return tensor && tensor->sizes().empty() && !tensor->quantization() ? std::optional(tensor->at(0)) : std::nullopt;
}

std::optional<std::int64_t> parse_int(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<std::size_t> wrap_index(std::optional<std::int64_t> index, std::size_t count) {
  const auto limit = static_cast<std::int64_t>(count);
  if (!index || *index < -limit || *index >= limit) return std::nullopt;
  return *index < 0 ? *index + limit : *index;
}

bool same_sizes(const Sizes& a, const Sizes& b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) { return provably_equal(x, y); });
}

bool same_layout(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype || a.quantization != b.quantization || !same_sizes(a.sizes, b.sizes)) return false;
  if (std::ranges::count(a.sizes, Size(0)) > 0) return true;
  for (std::size_t axis = 0; axis < a.sizes.size(); ++axis) {
    if (a.sizes[axis] != 1 && !provably_equal(a.strides[axis], b.strides[axis])) return false;
  }
  return true;
}

}  // namespace tenfuse::passes
