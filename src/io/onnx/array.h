#pragma once

// A tensor of the graph that is being built, and the algebra that ONNX's ops are written in.
//
// ONNX computes shapes in small integer tensors. Such a tensor's elements are *known*: they are kept as sizes, and the
// functions here work on those instead of adding nodes. So a shape that the file computes is symbolic when it is used.

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "graph/type.h"

namespace tenfuse::ir {
class Value;
}

namespace tenfuse::io::onnx {

class Builder;

/// The most elements that are kept as sizes: the pads of the highest rank.
inline constexpr std::int64_t kMostKnown = 128;

/// A tensor; or a number, which takes the dtype of the other operand; or nothing, for an input that is left out.
class Array {
 public:
  Array() = default;
  Array(double number) : literal_(number) {}
  Array(Size number) : literal_(std::move(number)) {}
  template <std::integral Integer>
  Array(Integer number) : Array(Size(number)) {}

  /// Whether it is a tensor.
  explicit operator bool() const { return data_ != nullptr; }

  /// All these throw `Error` unless it is.
  Builder& builder() const { return *data().builder; }
  DType dtype() const { return data().dtype; }
  const Sizes& sizes() const { return data().sizes; }
  int rank() const { return static_cast<int>(sizes().size()); }
  /// A negative axis counts from the back.
  int axis(std::int64_t given) const;
  const Size& size(std::int64_t given) const { return sizes()[axis(given)]; }
  Size numel() const { return product(sizes()); }

  /// In row-major order. Null unless they are known.
  const Sizes* elements() const { return data().elements ? &*data().elements : nullptr; }
  /// Known elements over a positive denominator. Files round such floats to make sizes of them.
  struct Fraction {
    Sizes numerators;
    std::int64_t denominator = 1;
  };
  const std::optional<Fraction>& fraction() const { return data().fraction; }
  /// The same tensor, which is noted to equal `fraction`.
  Array as_fraction(Fraction fraction) const;
  /// Nothing unless it is a constant.
  std::optional<Tensor> values() const;
  /// Nothing unless it is a constant of one element.
  std::optional<double> number() const;
  /// Whether it is a constant, and each element equals `number`.
  bool is_all(double number) const;

  /// It is a weight of int4 or uint4, with a byte for each element.
  bool holds_nibbles() const { return data().holds_nibbles; }

  /// A number as a 0-d tensor of the dtype of `model`, and a tensor as it is.
  Array like(const Array& model) const;

 private:
  friend class Builder;

  struct Data {
    Builder* builder = nullptr;
    DType dtype = DType::float32;
    Sizes sizes;
    /// At least one of these is set.
    ir::Value* value = nullptr;
    std::optional<Sizes> elements;
    std::optional<Fraction> fraction;
    bool holds_nibbles = false;
  };

  const Data& data() const;

  std::shared_ptr<const Data> data_;
  std::variant<std::monostate, double, Size> literal_;
};

using Arrays = std::vector<Array>;

/// An argument of one of tenfuse's ops. An `Array` that is left out is None.
struct Argument {
  Argument(Array tensor);
  Argument(Arrays tensors);
  Argument(std::nullopt_t);
  Argument(bool flag);
  Argument(int integer);
  Argument(std::int64_t integer);
  Argument(Size size);
  Argument(const Sizes& sizes);
  Argument(const Shape& sizes);
  Argument(double number);
  Argument(const char* text);
  Argument(std::string_view text);
  Argument(DType dtype);
  /// A number of the graph, such as `Builder::item` gives.
  Argument(ir::Value* number);
  Argument(const Argument&);
  ~Argument();

  std::variant<Array, Arrays, ir::Constant, ir::Value*> form;
};

using Arguments = std::initializer_list<Argument>;

/// `kind(x, rest...)`, for an op of tenfuse's table with one result.
Array call(std::string_view kind, const Array& x, Arguments rest = {});

/// Counts `axis` from the front, or throws `Error`.
int axis_among(std::int64_t axis, int rank);
void expect_rank(const Array& x, int rank, std::string_view what);
/// `first`, `first + 1` and so on, below `end`.
Shape axes_between(int first, int end);
Sizes sizes_between(const Array& x, int first, int end);
Sizes joined(Sizes front, const Sizes& back);
Sizes replaced(Sizes sizes, int axis, const Size& size);

// Elementwise, with broadcasting. The operands have one dtype.

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
/// Integers round toward zero.
Array operator/(const Array& a, const Array& b);
/// With the divisor's sign.
Array operator%(const Array& a, const Array& b);
Array operator-(const Array& x);
Array minimum(const Array& a, const Array& b);
Array maximum(const Array& a, const Array& b);
Array clamp(const Array& x, const Array& least, const Array& most);
Array equal(const Array& a, const Array& b);
Array operator<(const Array& a, const Array& b);
Array operator<=(const Array& a, const Array& b);
Array operator>(const Array& a, const Array& b);
Array operator>=(const Array& a, const Array& b);
/// For bools.
Array operator&(const Array& a, const Array& b);
Array operator|(const Array& a, const Array& b);
Array operator~(const Array& x);
/// Any other op of two tensors.
Array elementwise(std::string_view kind, const Array& a, const Array& b);
Array where(const Array& condition, const Array& a, const Array& b);
Array cast(const Array& x, DType dtype);
Array floor(const Array& x);
Array ceil(const Array& x);
/// Half and bfloat16 as float.
Array widened(const Array& x);
/// A positive index for each negative one, along an axis of `size`.
Array from_front(const Array& indices, const Size& size);
/// The least or the greatest value of a dtype, as a number. For a float that is an infinity.
Array lowest(DType dtype);
Array highest(DType dtype);

// Moving elements.

/// The sizes hold no -1.
Array reshape(const Array& x, const Sizes& sizes);
Array flatten(const Array& x);
Array unsqueeze(const Array& x, std::int64_t axis);
/// A 1-d tensor, placed to broadcast along `axis` of a tensor of `rank`.
Array along(const Array& x, int axis, int rank);
Array permute(const Array& x, const Shape& order);
Array transpose(const Array& x, std::int64_t a, std::int64_t b);
Array move_axis(const Array& x, std::int64_t from, std::int64_t to);
/// `count` positions from `start` on. A call at which they do not lie within the axis is refused.
Array narrow(const Array& x, std::int64_t axis, const Size& start, const Size& count, std::int64_t step = 1);
Array select(const Array& x, std::int64_t axis, const Size& index);
Array flip(const Array& x, std::int64_t axis);
Array expand(const Array& x, const Sizes& sizes);
/// Each position along `axis`, `times` in a row.
Array repeat_each(const Array& x, std::int64_t axis, const Size& times);
Array concatenate(Arrays parts, std::int64_t axis);
Array stack(Arrays parts, std::int64_t axis);
/// The axes of `indices` take the place of `axis`. No index is negative.
Array take(const Array& x, std::int64_t axis, const Array& indices);
/// A negative amount cuts elements off. There is one of each for the last axes.
Array pad(const Array& x, const Sizes& before, const Sizes& after, const Array& value);
Array pad_axis(const Array& x, std::int64_t axis, const Size& before, const Size& after, const Array& value);
/// Where an axis has a symbol and must have the constant `size`, a view that has it. Each call checks that.
Array pinned(const Array& x, std::int64_t axis, const Size& size);

// Reducing. Over no axes, these give `x`; over no elements, the identity. The dtype stays.

Array sum(const Array& x, const Shape& axes, bool keep = false);
Array prod(const Array& x, const Shape& axes, bool keep = false);
Array mean(const Array& x, const Shape& axes, bool keep = false);
Array amax(const Array& x, const Shape& axes, bool keep = false);
Array amin(const Array& x, const Shape& axes, bool keep = false);

Array matmul(const Array& a, const Array& b);

}  // namespace tenfuse::io::onnx
