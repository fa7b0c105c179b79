#pragma once

// Adds typed nodes to a graph.

#include "passes/analysis/inference.h"

namespace tenfuse::passes {

/// A new node's input: a value of the graph, or a literal that becomes a constant. A null value is None.
struct Operand {
  Operand(Value* existing) : value(existing) {}
  Operand(ir::Constant constant) : literal(std::move(constant)) {}
  Operand(bool flag) : literal{flag} {}
  template <std::integral Integer>
  Operand(Integer integer) : literal{Size(integer)} {}
  Operand(Size size) : literal{std::move(size)} {}
  Operand(const Sizes& sizes) : literal(ir::Constant::of_ints(sizes)) {}
  Operand(DType dtype) : literal{Size(ops::code_of(dtype))} {}

  Value* value = nullptr;
  ir::Constant literal;
};

class Emitter {
 public:
  /// New nodes go before `position`, and take its place in the source.
  Emitter(Inference& inference, Node* position) : inference_(inference), position_(position) {}

  Inference& inference() const { return inference_; }

  Value* constant(ir::Constant value, std::optional<ir::Type> type = std::nullopt);
  /// An op with one result. Throws `Error` if it refuses these operands, or contradicts `stated`.
  Value* op(std::string_view kind, const std::vector<Operand>& operands, ir::Type stated = {});
  Values op_with_results(std::string_view kind, const std::vector<Operand>& operands, int count);
  Value* apply(std::string_view kind, Values inputs, ir::Type stated = {});
  Value* tensor_list(Values elements);
  /// Refuses with `fault` each call at which `condition` is false.
  Node* assertion(Value* condition, std::string fault);
  /// The op of `node`, with other inputs and under another name if one is given. It keeps the dtype, on which the
  /// reading of a traced number depends.
  Node* like(const Node& node, Values inputs, std::string_view kind = {});

  Value* contiguous_copy(Value* x);

  /// These three give `x` itself where it needs no change.
  Value* cast(Value* x, DType dtype);
  Value* slice(Value* x, std::size_t axis, const Size& begin, const Size& end);
  Value* reshape(Value* x, const Sizes& sizes);

 private:
  Node* insert(std::string_view kind, Values inputs);
  Values inputs_for(const std::vector<Operand>& operands);
  void finish(Node& node);

  Inference& inference_;
  Node* position_;
};

}  // namespace tenfuse::passes
