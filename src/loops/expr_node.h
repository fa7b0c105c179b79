#pragma once

// The inside of Expr and Buffer. Nodes are immutable and shared, so every walk must remember where it has been.

#include <functional>
#include <optional>

#include "core/polynomial.h"
#include "core/scalar.h"
#include "tenfuse/expr.h"

namespace tenfuse {

// clang-format off
enum class Op : std::uint8_t {
  constant,  // `value`
  index,     // `indices[0]`
  load,      // `buffer` at `indices`
  cast, bitcast,
  add, sub, mul, div, rem, fma, neg, abs, sqrt, floor, ceil, trunc, round, min, max,
  bit_and, bit_or, bit_xor, bit_not, shl, shr,
  dot2, dot4, dot4_unsigned, dot2_twice, dot1_fourfold,  // see dot.h
  lt, le, eq, ne,
  select,
  rarely,    // a select whose true side is evaluated only where it is needed
  checked,   // operands: value, ok, and perhaps the index and the size that an error shows; `message`
  cases,     // `indices`: the position and then the bounds; operands: the values
  math,      // `function`, in float32 or float64
  parameter, // of a `Combiner`, numbered by `value`; no statement holds one
};

enum class MathFunction : std::uint8_t {
  exp, exp2, expm1, log, log2, log10, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh,
  erf, erfc, erfinv, lgamma, sigmoid, normal_cdf, pow, atan2, hypot, fmod,
};
// clang-format on

constexpr bool is_dot(Op op) { return op >= Op::dot2 && op <= Op::dot1_fourfold; }

std::string_view name_of(MathFunction function);

struct Definition;

namespace detail {

struct BufferNode {
  std::string name;
  DType dtype = DType::float32;
  Sizes sizes;
  Sizes strides;
  std::optional<Tensor> values;
  /// How the elements are computed; null for inputs, constants and plain storage.
  std::shared_ptr<const Definition> definition;
  /// A table: the first index picks one of these one-dimensional buffers, and the second an element of it.
  std::vector<Buffer> members;
  std::uint64_t hash = 0;
  /// It holds the accumulators of a register tile, which back ends take care not to spill.
  bool is_tile = false;
};

/// Half and bfloat16 occur only in constants, loads, casts, bitcasts and the choosing ops; arithmetic on them is
/// built as float arithmetic between casts. Bools occur in no arithmetic or ordering.
struct ExprNode final : OpaqueValue, std::enable_shared_from_this<ExprNode> {
  Op op = Op::constant;
  DType dtype = DType::float32;
  MathFunction function = MathFunction::exp;
  /// A C++ number that has not met a dtype yet.
  bool is_literal = false;
  Scalar value;
  std::vector<Expr> operands;
  Sizes indices;
  Buffer buffer;
  std::string message;

  bool equals(const OpaqueValue& other) const override;
  bool mentions(const Size& symbol) const override;
  std::string text() const override;
  Size substituted(const Substitution& substitution, const Size& begin, const Size& end) const override;
};

}  // namespace detail

using detail::BufferNode;
using detail::ExprNode;

/// Completes the hash.
Buffer make_buffer(BufferNode node);
/// A new buffer like this one, marked as a register tile.
Buffer as_tile(const Buffer& buffer);

/// Completes the hash, after folding constants and the identities that keep every bit.
Expr make_expr(ExprNode node);
Expr make_constant(DType dtype, Scalar value);
Expr make_math(MathFunction function, std::vector<Expr> operands);

/// `select(condition, slow, usual)`, where a vector with no true lane skips `slow`.
Expr rarely(const Expr& condition, const Expr& slow, const Expr& usual);

/// The value that an opaque atom stands for.
Expr expr_of(const Atom& opaque);

/// Structural equality.
bool same(const Expr& a, const Expr& b);

/// What an op from `cast` to `select` gives. `dtype` is the result's, `operand_dtype` that of the first operand.
Scalar apply(Op op, DType dtype, DType operand_dtype, Scalar a, Scalar b = {}, Scalar c = {});

struct BufferHash {
  std::size_t operator()(const Buffer& buffer) const { return std::hash<const void*>{}(buffer.node()); }
};

}  // namespace tenfuse
