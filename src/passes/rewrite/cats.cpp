#include "passes/rewrite/cats.h"

#include "passes/rewrite/list_rules.h"

namespace tenfuse::passes {

std::optional<Cat> Cat::of(Rewriter& r, const Value* value) {
  const Node& node = *value->node();
  if (!is_any(node, {"aten::cat", "aten::concat", "aten::concatenate"}) || node.inputs().size() > 2)
    return std::nullopt;
  const Values* operands = stable_elements(r, given(node, 0));
  const TensorType* type = r.tensor(value);
  if (!operands || operands->empty() || !type || type->quantization) return std::nullopt;
  const auto axis = wrap_index(given(node, 1) ? int_of(node.input(1)) : 0, type->sizes.size());
  const auto fits = [&](const Value* operand) {
    const TensorType* part = r.tensor(operand);
    return part && (part->sizes.size() == type->sizes.size() || part->sizes == Sizes{0});
  };
  if (!axis || !std::ranges::all_of(*operands, fits)) return std::nullopt;
  return Cat{*operands, *axis, *type};
}

bool is_empty(const TensorType& type) {
  return std::ranges::any_of(type.sizes, [](const Size& size) { return provably_equal(size, 0); });
}

Value* emit_cat(Emitter emitter, Values operands, std::size_t axis) {
  return emitter.op("aten::cat", {emitter.tensor_list(std::move(operands)), axis});
}

}  // namespace tenfuse::passes
