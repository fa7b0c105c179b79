#include "io/import/recorded_types.h"

#include "core/fail.h"
#include "core/layout.h"
#include "graph/limits.h"
#include "graph/spelling.h"
#include "io/stored_tensor.h"

namespace tenfuse::io {
namespace {

using Recorded = RecordedType::Kind;

Shape examples_of(const std::vector<RecordedSize>& sizes) {
  Shape examples;
  for (const RecordedSize& size : sizes) examples.push_back(size.example);
  return examples;
}

std::vector<int> order_of(const RecordedType& type) {
  return memory_order(to_sizes(examples_of(type.sizes)), to_sizes(examples_of(type.strides)));
}

/// Whether the example has no gap and no overlap.
bool is_dense(const RecordedType& type) {
  return tenfuse::is_dense(examples_of(type.sizes), examples_of(type.strides));
}

bool is_static(const RecordedType& type) {
  const auto is_constant = [](const RecordedSize& size) { return size.formula.empty(); };
  return std::ranges::all_of(type.sizes, is_constant) && std::ranges::all_of(type.strides, is_constant);
}

ir::Type number_type(Recorded kind) {
  using enum ir::Type::Kind;
  return ir::Type(kind == Recorded::integer ? integer : kind == Recorded::floating ? floating : boolean);
}

}  // namespace

const Size& RecordedTypes::symbol(const std::string& name) {
  if (const auto known = symbols_.find(name); known != symbols_.end()) return known->second;
  if (!ir::is_identifier(name)) fail("{} is no name for a size", ir::quoted(name));
  SymbolRange range = options_.range_of ? options_.range_of(name) : SymbolRange();
  // An export records a minimum of 2 for every dynamic size, and yet runs 0 and 1.
  if (range.least == 2 && !options_.guarded) range.least = 0;
  if (range.most < range.least) fail("the size {} has an empty range", name);
  constexpr std::int64_t kBeyondAnySize = std::int64_t{1} << 62;
  return symbols_[name] = Size::symbol(name, range.least > -kBeyondAnySize ? range.least : -Size::kUnbounded,
                                       range.most < kBeyondAnySize ? range.most + 1 : Size::kUnbounded);
}

std::optional<Size> RecordedTypes::symbol_like(const RecordedType& recorded) {
  if (recorded.kind != Recorded::integer || recorded.sizes.empty() || recorded.sizes[0].formula.empty())
    return std::nullopt;
  const Size* theirs = evaluate(recorded.sizes[0].formula).value.as<Size>();
  if (theirs == nullptr || !theirs->is_symbol()) return std::nullopt;
  return Size::symbol(inference_.new_name(), theirs->begin(), theirs->end());
}

RecordedTypes::Evaluated RecordedTypes::evaluate(const Formula& formula, const InputFinder& find) {
  Evaluated result;
  result.value = fold<ops::Value>(formula, [&](const FormulaStep& step, const ops::Values& operands) -> ops::Value {
    switch (step.kind) {
      case FormulaStep::Kind::constant: return ops::value_of(step.constant);
      case FormulaStep::Kind::symbol: result.is_told &= told_.contains(symbol(step.name)); return symbol(step.name);
      case FormulaStep::Kind::input:
        if (!find) fail("it names an input");
        return *inference_.known(find(step.path));
      default: break;
    }
    const ops::Evaluation evaluation = ops::evaluate(inference_.table(), step.name, operands);
    if (const Size* size = evaluation.results.at(0).as<Size>()) ir::require_within_limits(*size);
    result.is_total &= evaluation.guards.empty();
    return ops::abstract(evaluation.results[0]);
  });
  return result;
}

const RecordedTypes::Evaluated& RecordedTypes::evaluate(const std::string& text) {
  if (const auto known = evaluated_.find(text); known != evaluated_.end()) return known->second;
  try {
    return evaluated_[text] = evaluate(parse_formula(text));
  } catch (const Error& error) {
    fail_on_symbol(fmt::format("the size {:.200}: {}", text, error.message()));
  }
}

Size RecordedTypes::size(const RecordedSize& recorded) {
  if (recorded.formula.empty()) return recorded.example;
  const Evaluated& evaluated = evaluate(recorded.formula);
  const Size* size = evaluated.value.as<Size>();
  if (size == nullptr || !evaluated.is_total)
    fail_on_symbol(fmt::format("tenfuse has no sizes such as {:.200}", recorded.formula));
  return *size;
}

ir::Type RecordedTypes::input_type(const std::string& name, const RecordedType& recorded) {
  const auto told = [&](const RecordedSize& each) {
    Size value = size(each);
    if (value.is_symbol()) examples_.emplace(value.name(), each.example);
    for_each_leaf(value, [&](const Size& leaf) {
      // What was evaluated before may be told now.
      if (told_.insert(leaf).second) evaluated_.clear();
    });
    return value;
  };
  if (recorded.kind == Recorded::unknown || recorded.kind == Recorded::complex_tensor ||
      recorded.kind == Recorded::other_tensor)
    fail("the input '{}' is neither a number nor a strided tensor of a dtype that tenfuse has", name);
  if (recorded.kind == Recorded::integer && !recorded.sizes.empty() && size(recorded.sizes[0]).is_symbol())
    return ir::Type::symbolic_int(told(recorded.sizes[0]));
  if (recorded.kind != Recorded::tensor) return number_type(recorded.kind);

  check_layout(name, recorded.dtype, examples_of(recorded.sizes), examples_of(recorded.strides));
  TensorType type{recorded.dtype};
  std::ranges::transform(recorded.sizes, std::back_inserter(type.sizes), told);
  if (options_.guarded) {
    std::ranges::transform(recorded.strides, std::back_inserter(type.strides), told);
  } else {
    type.strides = dense_strides(type.sizes, order_of(recorded));
    if (!is_dense(recorded)) note_made_dense(name);
  }
  return ir::Type::of(std::move(type));
}

ir::Value* RecordedTypes::emit_op(std::string_view kind, ir::Values operands, const Place& place) {
  ir::Node* node = graph_.append(kind, std::move(operands));
  node->set_place(place);
  return node->add_output();
}

ir::Value* RecordedTypes::emit(const Formula& formula, const Place& place, const InputFinder& find) {
  return fold<ir::Value*>(formula, [&](const FormulaStep& step, const ir::Values& operands) {
    switch (step.kind) {
      case FormulaStep::Kind::constant: return graph_.append_constant(step.constant);
      case FormulaStep::Kind::symbol: return graph_.append_constant({symbol(step.name)});
      case FormulaStep::Kind::input: return find(step.path);
      default: return emit_op(step.name, operands, place);
    }
  });
}

void RecordedTypes::assert_true(ir::Value* condition, const std::string& wording, const Place& place) {
  const std::string fault = fmt::format("the export assumed {}; export it with an example of these sizes", wording);
  graph_.append("aten::_assert_scalar", {condition, graph_.append_constant({fault})})->set_place(place);
  ++assumption_count_;
}

void RecordedTypes::assume(std::string_view condition, const std::string& wording, const InputFinder& find) {
  // What a layout alone decides is checked by strides, not by sizes.
  for (const std::string_view layout : {".stride()", ".storage_offset()", "._base", "IsNonOverlappingAndDense"}) {
    if (condition.find(layout) != std::string_view::npos) return;
  }
  try {
    const Formula formula = parse_formula(condition);
    const Evaluated holds = evaluate(formula, find);
    // Any other symbol is a stride or an offset.
    if (!holds.is_told || (holds.is_total && holds.value.as<bool>() && *holds.value.as<bool>())) return;
    assert_true(emit(formula, {options_.file}, find), wording, {options_.file});
  } catch (const Error& error) {
    fail("the export assumed {:.300}, which calls could not check: {}", wording, error.message());
  }
}

bool RecordedTypes::hold_size(const ir::Node& node, const Size& ours, const RecordedSize& recorded) {
  const Evaluated theirs = recorded.formula.empty() ? Evaluated{recorded.example} : evaluate(recorded.formula);
  const Size* size = theirs.value.as<Size>();
  if (!theirs.is_told || (size != nullptr && provably_equal(ours, *size))) return true;
  if (size != nullptr && (provably_lt(ours, *size) || provably_lt(*size, ours))) return false;
  const std::string text = size != nullptr ? size->str() : recorded.formula;
  if (!asserted_.insert(ours.str() + " == " + text).second) return true;
  const Place place = node.place();
  ir::Value* wanted = size != nullptr ? graph_.append_constant({*size}) : emit(parse_formula(text), place);
  assert_true(emit_op("aten::eq", {graph_.append_constant({ours}), wanted}, place),
              fmt::format("that {} gives the size {}, where it gives {}", node.kind(), text, ours.str()), place);
  return true;
}

/// Nothing where ours stand. Symbolic strides take only the recorded order, since their forms may differ.
std::optional<Sizes> RecordedTypes::strides_for(const TensorType& ours, const RecordedType& recorded, bool is_view) {
  Sizes strides;
  if (is_static(recorded) && made_dense_.empty() && std::ranges::all_of(ours.sizes, &Size::is_constant)) {
    strides = to_sizes(examples_of(recorded.strides));
  } else if (!is_view && is_dense(recorded)) {
    // An axis that the example has one element of may lie anywhere.
    const auto without_units = [&](std::vector<int> order) {
      std::erase_if(order, [&](int axis) { return recorded.sizes[axis].example <= 1; });
      return order;
    };
    const std::vector<int> own = memory_order(ours.sizes, ours.strides);
    strides =
        dense_strides(ours.sizes, without_units(own) == without_units(order_of(recorded)) ? own : order_of(recorded));
  } else {
    return std::nullopt;
  }
  const bool differ = !passes::same_layout(ours, {ours.dtype, ours.sizes, strides});
  return differ && product(ours.sizes) != 0 ? std::optional(strides) : std::nullopt;
}

void RecordedTypes::hold(ir::Value* result, const RecordedType& recorded, bool is_view) {
  const ir::Node& node = *result->node();
  if (recorded.kind == Recorded::unknown) return;
  if (recorded.kind == Recorded::complex_tensor || recorded.kind == Recorded::other_tensor)
    fail("the result has a dtype or a layout that tenfuse lacks");
  if (recorded.kind != Recorded::tensor) {
    const ir::Type& ours = inference_.type(result);
    const ir::Type theirs = number_type(recorded.kind);
    if (ours != theirs) fail("PyTorch recorded a result of type {}, but the op gives {}", theirs.str(), ours.str());
    return;
  }
  const TensorType* known = inference_.tensor(result);
  if (known == nullptr || known->dtype != recorded.dtype || known->sizes.size() != recorded.sizes.size())
    return annotate(result, recorded);
  TensorType ours = *known;
  for (std::size_t axis = 0; axis < ours.sizes.size(); ++axis) {
    if (!hold_size(node, ours.sizes[axis], recorded.sizes[axis])) return annotate(result, recorded);
  }
  // The parts of a complex tensor have no strides on record.
  if (recorded.strides.empty()) return;
  check_layout(result->name(), recorded.dtype, examples_of(recorded.sizes), examples_of(recorded.strides));
  if (auto strides = strides_for(ours, recorded, is_view)) {
    ours.strides = *std::move(strides);
    result->set_type(ir::Type::of(ours));
    const ops::Value restrided = ops::placeholder(ours);
    inference_.assume(result, &restrided);
  }
}

void RecordedTypes::annotate(ir::Value* result, const RecordedType& recorded) {
  inference_.assume(result, nullptr);
  if (recorded.kind != Recorded::tensor) return;
  ir::PartialTensor type{.dtype = recorded.dtype, .sizes = ir::PartialSizes()};
  for (const RecordedSize& each : recorded.sizes) {
    const Evaluated theirs = each.formula.empty() ? Evaluated{each.example} : evaluate(each.formula);
    const Size* size = theirs.is_told ? theirs.value.as<Size>() : nullptr;
    type.sizes->push_back(size != nullptr ? std::optional(*size) : std::nullopt);
  }
  result->set_type(ir::Type::of(std::move(type)));
}

Substitution RecordedTypes::examples() const {
  Substitution values;
  for (const auto& [name, example] : examples_) values.emplace_back(symbols_.at(name), example);
  return values;
}

}  // namespace tenfuse::io
