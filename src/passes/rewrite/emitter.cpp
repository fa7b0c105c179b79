#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {

Node* Emitter::insert(std::string_view kind, Values inputs) {
  Node* node = position_->owner().insert(position_, kind, std::move(inputs));
  node->set_place_from(*position_);
  return node;
}

void Emitter::finish(Node& node) {
  inference_.infer_and_name(node);
  for (Value* output : node.outputs()) inference_.annotate(output);
}

Value* Emitter::constant(ir::Constant value, std::optional<ir::Type> type) {
  Value* result = position_->owner().insert_constant(position_, std::move(value));
  result->node()->set_place_from(*position_);
  if (type) result->set_type(*std::move(type));
  return result;
}

Values Emitter::inputs_for(const std::vector<Operand>& operands) {
  Values inputs;
  for (const Operand& operand : operands) inputs.push_back(operand.value ? operand.value : constant(operand.literal));
  return inputs;
}

Value* Emitter::op(std::string_view kind, const std::vector<Operand>& operands, ir::Type stated) {
  return apply(kind, inputs_for(operands), std::move(stated));
}

Values Emitter::op_with_results(std::string_view kind, const std::vector<Operand>& operands, int count) {
  Node* node = insert(kind, inputs_for(operands));
  for (int k = 0; k < count; ++k) node->add_output();
  finish(*node);
  return node->outputs();
}

Value* Emitter::apply(std::string_view kind, Values inputs, ir::Type stated) {
  Node* node = insert(kind, std::move(inputs));
  node->add_output(std::move(stated));
  finish(*node);
  return node->output();
}

Value* Emitter::tensor_list(Values elements) {
  return apply(ir::kListConstruct, std::move(elements), ir::Type::list(ir::Type(Kind::tensor)));
}

Node* Emitter::assertion(Value* condition, std::string fault) {
  Node* node = insert("aten::_assert_scalar", {condition, constant({std::move(fault)})});
  finish(*node);
  return node;
}

Node* Emitter::like(const Node& node, Values inputs, std::string_view kind) {
  Node* copy = insert(kind.empty() ? node.kind() : kind, std::move(inputs));
  copy->set_place_from(node);
  for (const Value* output : node.outputs()) {
    const ir::Type& type = inference_.type(output);
    const ir::PartialTensor old = type.partial();
    copy->add_output(
        type.is_tensor() ? ir::Type::of(ir::PartialTensor{.dtype = old.dtype, .quantized = old.quantized}) : type,
        output->name());
  }
  finish(*copy);
  return copy;
}

Value* Emitter::contiguous_copy(Value* x) {
  constexpr int kContiguousFormat = 0;
  return op("aten::clone", {x, kContiguousFormat});
}

Value* Emitter::cast(Value* x, DType dtype) {
  return inference_.tensor(x)->dtype == dtype ? x : op("aten::to", {x, dtype});
}

Value* Emitter::slice(Value* x, std::size_t axis, const Size& begin, const Size& end) {
  if (begin == 0 && provably_equal(end, inference_.tensor(x)->sizes[axis])) return x;
  return op("aten::slice", {x, axis, begin, end});
}

Value* Emitter::reshape(Value* x, const Sizes& sizes) {
  return same_sizes(inference_.tensor(x)->sizes, sizes) ? x : op("aten::reshape", {x, sizes});
}

}  // namespace tenfuse::passes
