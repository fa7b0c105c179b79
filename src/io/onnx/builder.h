#pragma once

// Adds typed nodes to the graph, for `Array`s.

#include <unordered_map>
#include <unordered_set>

#include "core/polynomial.h"
#include "io/onnx/array.h"
#include "tenfuse/io.h"

namespace tenfuse::ir {
class Graph;
}
namespace tenfuse::passes {
class Inference;
}

namespace tenfuse::io::onnx {

class Builder {
 public:
  /// The model's graph has its inputs already.
  Builder(Model& model, const OpTable& table);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// Errors of the nodes that follow name this file, and this node of it.
  void set_place(const std::string& path, const std::string& label);
  Place place() const;

  Array wrap(ir::Value* value);
  ir::Value* value_of(const Array& x);

  Array constant(const Tensor& values, std::string_view key = "", bool holds_nibbles = false);
  /// Whole numbers, which `dtype` holds.
  Array known(DType dtype, Sizes sizes, Sizes elements);
  Array scalar(DType dtype, const Size& value);
  Array list(const Sizes& values);
  /// `value` is a number, or a tensor of one element.
  Array full(const Sizes& sizes, const Array& value, DType dtype);
  /// 0, 1 and so on, as int64.
  Array iota(const Size& count);

  /// An op on small constants gives a constant.
  Array op(std::string_view kind, std::span<const Argument> arguments);
  Array op(std::string_view kind, Arguments arguments) { return op(kind, std::span(arguments)); }
  /// For an op with several results, or with a list of them.
  Arrays op_with_results(std::string_view kind, Arguments arguments, int count);
  Arrays op_with_list(std::string_view kind, Arguments arguments, int count);
  /// An op under `random::`, which gets the model's random state first.
  Array draw(std::string_view kind, Arguments arguments);
  /// How many of those there are so far.
  std::int64_t draws() const { return draws_; }
  /// The one element of a tensor, for a parameter that takes a number.
  Argument item(const Array& x);

  /// The elements of a small integer tensor. Unless they are known, they are sizes from data; a call at which one is
  /// below `least` is then refused.
  Sizes sizes_in(const Array& x, std::int64_t least = -Size::kUnbounded);
  Size size_in(const Array& x, std::int64_t least = -Size::kUnbounded);
  /// `make()`, once for each op and operand. Equal sizes from data are then one symbol.
  Array once(std::string_view op, const Array& operand, const std::function<Array()>& make);

  /// Each is proved now, refused now, or checked at each call.
  void require_le(const Size& a, const Size& b, const std::string& fault);
  void require_equal(const Size& a, const Size& b, const std::string& fault);
  /// The size of a tensor's axis is not negative, though its form may not show that.
  void note_extent(const Size& size);
  bool is_non_negative(const Size& size) const;
  /// Whether `a <= b` holds unless an input is empty.
  bool usually_le(const Size& a, const Size& b) const;

  using Body = std::function<Arrays(const Arrays& operands)>;
  Arrays branch(const Array& condition, const Body& first, const Body& second);
  /// The body gets the step and the carried values. It gives whether to go on, their next values, and rows, which are
  /// stacked. The results are the last values and the stacks, which have `count` rows.
  Arrays loop(const Size& count, const Array& condition, const Arrays& carried, const Body& body);
  /// The same for each position along the first axis of `sequences`: the body gets the carried values and those rows,
  /// and gives no condition.
  Arrays scan(const Arrays& carried, const Arrays& sequences, const Body& body);

 private:
  std::vector<ir::Value*> values_of(std::span<const Argument> arguments);
  std::vector<ir::Value*> values_of(const Arrays& arrays);
  Arrays wrap_all(const std::vector<ir::Value*>& values);
  Array make(Array::Data data);
  ir::Value* truth_of(const Array& condition);
  /// What is learned within a block does not hold after it.
  Arrays in_block(const Body& body, const Arrays& operands);

  Model& model_;
  ir::Graph& graph_;
  std::unique_ptr<passes::Inference> inference_;
  /// Each input's symbol, and the same with a least value of 1.
  Substitution nonempty_;
  std::unordered_set<Size, SizeHash> extents_;
  /// For each block that is open.
  std::vector<std::map<std::pair<std::string_view, const ir::Value*>, Array>> made_{1};
  std::string label_;
  ir::Value* random_state_ = nullptr;
  std::int64_t draws_ = 0;
};

}  // namespace tenfuse::io::onnx
