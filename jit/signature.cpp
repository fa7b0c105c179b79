#include "jit/signature.h"

#include <algorithm>

#include "core/fail.h"
#include "core/layout.h"

namespace tenfuse::jit {

namespace {

Sizes with_found_symbols(const Plan& plan) {
  Sizes symbols = plan.symbols;
  symbols.insert(symbols.end(), plan.found_symbols.begin(), plan.found_symbols.end());
  return symbols;
}

}  // namespace

std::string type_text(const TensorView& view) {
  return fmt::format("{}{}", name_of(view.dtype), to_string(Shape(view.sizes, view.sizes + view.rank)));
}

bool Layout::has_sizes_of(const TensorView& view, const std::int64_t* values) const {
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.sizes[axis] != values[sizes[axis]] || view.sizes[axis] < 0) return false;
  }
  return true;
}

bool Layout::has_strides_of(const TensorView& view, const std::int64_t* values) const {
  bool equal = true;
  std::uint64_t contiguous = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.sizes[axis] == 0) return true;
    const std::int64_t stride = view.strides != nullptr ? view.strides[axis] : static_cast<std::int64_t>(contiguous);
    equal &= view.sizes[axis] == 1 || stride == values[strides[axis]];
    contiguous *= view.sizes[axis];
  }
  return equal;
}

Signature::Signature(const Plan& plan, std::vector<Place> places)
    : places_(std::move(places)),
      outputs_(plan.outputs),
      symbols_(plan.symbols),
      size_names_(plan),
      found_count_(plan.found_symbols.size()),
      guards_(codegen::guards_of(plan)),
      program_(with_found_symbols(plan)) {
  places_.resize(plan.inputs.size());
  const auto layout_of = [&](const TensorType& type) {
    return Layout{type.dtype, program_.add(type.sizes), program_.add(type.strides)};
  };
  for (const PlanInput& input : plan.inputs) {
    inputs_.push_back({input.name, input.type, input.symbol, input.written, input.needs_own_strides});
    input_layouts_.push_back(layout_of(input.type));
    int_values_.push_back(input.symbol ? program_.add(*input.symbol) : -1);
    if (!input.symbol) required_inputs_ = inputs_.size();
  }
  for (const TensorType& output : outputs_) {
    output_layouts_.push_back(layout_of(output));
    // A routine's result may have gaps.
    const bool is_dense = output.strides == dense_strides(output.sizes, memory_order(output.sizes, output.strides));
    const Size elements = is_dense ? product(output.sizes) : max(span_of(output.sizes, output.strides), 0);
    output_bytes_.push_back(program_.add(elements * size_of(output.dtype)));
  }
  for (const Guard& guard : guards_) guard_values_.push_back(program_.add(guard.non_negative));
  find_sources();
}

/// Tensors' sizes come first, so that an int which they tell may be left out.
void Signature::find_sources() {
  std::vector<std::pair<Size, Source>> candidates;
  for (const auto part : {Source::Part::size, Source::Part::value, Source::Part::stride}) {
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const InputInfo& info = inputs_[input];
      Sizes forms = part == Source::Part::size ? info.type.sizes : info.type.strides;
      if (part == Source::Part::value) forms = info.value ? Sizes{*info.value} : Sizes{};
      for (int axis = 0; axis < std::ssize(forms); ++axis) {
        if (!forms[axis].is_constant()) candidates.push_back({forms[axis], {0, input, part, axis}});
      }
    }
  }
  untold_ = symbols_;
  const auto solve_one = [&](bool by_known_factor) {
    for (auto [form, source] : candidates) {
      const auto occurs = [&form](const Size& symbol) { return mentions(form, symbol); };
      if (std::ranges::count_if(untold_, occurs) != 1) continue;
      const Size symbol = *std::ranges::find_if(untold_, occurs);
      const auto factor = stride_of(form, symbol);
      if (!factor || (by_known_factor && !factor->is_constant())) continue;
      source.symbol = program_.add(symbol);
      source.factor = *factor;
      source.rest = form - *factor * symbol;
      sources_.push_back(source);
      required_inputs_ = std::max(required_inputs_, source.input + 1);
      std::erase(untold_, symbol);
      return true;
    }
    return false;
  };
  // A symbolic factor may turn out to be 0, and then tells nothing.
  while (solve_one(true) || solve_one(false)) {
  }
}

void Signature::seal() {
  if (!symbols_.empty() || has_found_sizes()) return;
  constants_.resize(program_.value_count());
  check_guards(constants_.data(), !program_.run(constants_.data()));
  is_settled_ = true;
}

/// A number that does not have the form gives some value, and the check of all sizes then fails.
std::int64_t Signature::solve(const Source& source, const TensorView& input, const std::int64_t* values) const {
  const auto value_of = [&](const Size& size) {
    if (const auto constant = size.as_constant()) return *constant;
    return tenfuse::evaluate(size, [&](const Atom& leaf) {
      return values[std::ranges::find(symbols_, leaf.name, &Size::name) - symbols_.begin()];
    });
  };
  std::int64_t found = 1;
  if (source.part == Source::Part::size) {
    found = input.sizes[source.axis];
  } else if (source.part == Source::Part::value) {
    found = *static_cast<const std::int64_t*>(input.data);
  } else if (input.strides != nullptr) {
    found = input.strides[source.axis];
  } else {
    for (int axis = source.axis + 1; axis < input.rank; ++axis)
      __builtin_mul_overflow(found, input.sizes[axis], &found);
  }
  __builtin_sub_overflow(found, value_of(source.rest), &found);
  const std::int64_t factor = value_of(source.factor);
  if (factor == 1) return found;
  return factor == 0 ? 0 : std::max(found, -Size::kUnbounded) / factor;
}

const std::int64_t* Signature::bind(std::span<const TensorView> inputs, std::int64_t* scratch) const {
  if (inputs.size() < required_inputs_ || inputs.size() > inputs_.size()) {
    std::string names;
    for (const InputInfo& input : inputs_) names += (names.empty() ? " (" : ", ") + input.name;
    fail("the graph takes {} inputs{}{}, found {}", inputs_.size(), names, names.empty() ? "" : ")", inputs.size());
  }
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Layout& layout = input_layouts_[k];
    if (inputs[k].dtype != layout.dtype || inputs[k].rank != std::ssize(layout.sizes))
      refuse_type(k, inputs[k], nullptr);
    const bool is_empty = std::count(inputs[k].sizes, inputs[k].sizes + inputs[k].rank, 0) != 0;
    if (inputs[k].data == nullptr && !is_empty) refuse(k, "has no data");
  }
  if (!untold_.empty()) fail("no size of an input tells the value of {}: make it an int input", untold_[0].name());
  for (const Source& source : sources_) scratch[source.symbol] = solve(source, inputs[source.input], scratch);
  std::fill_n(scratch + symbols_.size(), found_count_, 0);
  const bool overflowed = !is_settled_ && !program_.run(scratch);
  const std::int64_t* values = is_settled_ ? constants_.data() : scratch;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (!input_layouts_[k].has_sizes_of(inputs[k], values)) refuse_type(k, inputs[k], values);
    if (int_values_[k] < 0) continue;
    const std::int64_t found = *static_cast<const std::int64_t*>(inputs[k].data);
    if (found != values[int_values_[k]]) {
      refuse(k, fmt::format("must be {}{}, found {}", inputs_[k].value->str(), describe(symbols_, values), found));
    }
  }
  if (!is_settled_) check_guards(values, overflowed);
  return values;
}

const std::int64_t* Signature::evaluate_and_check(const std::int64_t* sizes, std::int64_t* scratch) const {
  if (sizes == nullptr && !symbols_.empty())
    fail("the graph needs the values of its sizes {}, found none", to_string(symbols_));
  std::fill_n(std::copy_n(sizes, symbols_.size(), scratch), found_count_, 0);
  check_guards(scratch, !program_.run(scratch));
  return scratch;
}

void Signature::complete(const std::int64_t* found, std::int64_t* scratch) const {
  std::copy_n(found, found_count_, scratch + symbols_.size());
  check_guards(scratch, !program_.run(scratch));
}

void Signature::check_guards(const std::int64_t* values, bool overflowed) const {
  if (overflowed) fail("the sizes are too large{}", size_names_.in(describe(symbols_, values)));
  for (std::size_t k = 0; k < guards_.size(); ++k) {
    if (values[guard_values_[k]] >= 0) continue;
    const Sizes mentioned = codegen::symbols_in({guards_[k].non_negative});
    std::string message = size_names_.in(guards_[k].message + describe(symbols_, values));
    if (mentioned.size() == 1) message += where_is(mentioned[0]);
    throw Error(message);
  }
}

/// Nothing where the symbol's name says that already.
std::string Signature::where_is(const Size& symbol) const {
  const std::string name = size_names_.in(symbol.name());
  for (const InputInfo& input : inputs_) {
    const auto axis = std::ranges::find(input.type.sizes, symbol);
    if (axis == input.type.sizes.end() || name.ends_with(')')) continue;
    return fmt::format("; {} is axis {} of input '{}'", name, axis - input.type.sizes.begin(), input.name);
  }
  return "";
}

void Signature::refuse(std::size_t input, const std::string& problem) const {
  fail_at(places_[input], "input '{}' {}", inputs_[input].name, size_names_.in(problem));
}

void Signature::refuse_type(std::size_t input, const TensorView& found, const std::int64_t* values) const {
  const TensorType& type = inputs_[input].type;
  const bool is_fixed = std::ranges::all_of(type.sizes, &Size::is_constant);
  const bool sizes_differ = found.dtype == type.dtype && found.rank == std::ssize(type.sizes);
  std::string axis;
  for (int k = 0; sizes_differ && axis.empty() && k < found.rank; ++k) {
    if (found.sizes[k] != values[input_layouts_[input].sizes[k]]) axis = fmt::format(", which differs in axis {}", k);
  }
  refuse(input, fmt::format("must be {}{}, found {}{}{}", type.str(), describe(symbols_, values), type_text(found),
                            axis, is_fixed && sizes_differ ? "; a size that varies needs a dynamic dimension" : ""));
}

std::string describe(const Sizes& symbols, const std::int64_t* values) {
  if (values == nullptr || symbols.empty()) return "";
  std::string text;
  for (std::size_t k = 0; k < symbols.size(); ++k) {
    text += fmt::format("{}{} = {}", k == 0 ? " (with " : ", ", symbols[k].name(), values[k]);
  }
  return text + ")";
}

}  // namespace tenfuse::jit
