#pragma once

// The small pieces that op meanings are written with.

#include "loops/definition.h"
#include "ops/call.h"
#include "ops/strides.h"

namespace tenfuse::ops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// The dtype that eager computes in: float for half and bfloat16.
constexpr DType math_dtype(DType dtype) { return is_narrow_float(dtype) ? DType::float32 : dtype; }
double largest_float(DType dtype);
/// The least value of a dtype: minus infinity for a float.
Expr lowest(DType dtype);

void expect_float(const Buffer& x);
void expect_same_dtype(const Buffer& a, const Buffer& b);
void expect_rank(const Buffer& x, int rank, const char* what);
/// Floats, with a batch and a channel axis.
void expect_channels(const Buffer& x);

Expr constant(DType dtype, double value);
/// The value of an expression that is a constant.
std::optional<double> constant_of(const Expr& x);
/// An int64 constant or index as a size.
std::optional<Size> size_in(const Expr& x);
/// `x` in its `math_dtype`.
Expr widen(const Expr& x);
Expr copysign(const Expr& magnitude, const Expr& sign);
Expr sign_bit(const Expr& x);

inline bool is_one(const Size& size) { return size.as_constant() == 1; }
bool is_empty(const Sizes& sizes);
inline Size gap_between(const Size& a, const Size& b) { return max(a - b, b - a); }

/// The axes of a buffer that is being defined, and those that it loops over besides.
inline Sizes axes_for(const Sizes& sizes) { return make_axes(sizes, "i"); }
inline Sizes inner_axes_for(const Sizes& sizes) { return make_axes(sizes, "r"); }

/// Copies of a list of sizes or indices with one change.
Sizes replaced(Sizes sizes, int axis, const Size& size);
Sizes inserted(Sizes sizes, int axis, const Size& size);
Sizes erased(Sizes sizes, int axis);
Sizes part(const Sizes& sizes, int begin, int end);
Sizes joined(Sizes front, const Sizes& back);

/// The buffer whose element at `axes` is `value`. No strides means contiguous.
Buffer pointwise(std::string name, Sizes axes, Expr value, Sizes strides = {});
Buffer scalar_buffer(Expr value);
Buffer filled(const Sizes& sizes, Expr value, Sizes strides = {});

/// The element of a 0-d buffer where it is a constant or a size; otherwise not defined.
Expr known_element(const Buffer& x);
/// The element of `x` that broadcasting puts at `indices`.
Expr element(const Buffer& x, const Sizes& indices);

/// The same values in another dtype or with other strides: `x` itself where nothing changes.
Buffer converted(const Buffer& x, DType dtype);
Buffer restrided(const Buffer& x, const Sizes& strides);
/// `x`, dense in the memory format that the strides of `model` suggest.
inline Buffer in_format_of(const Buffer& model, const Buffer& x) {
  return restrided(x, strides_in(suggested_format(model), x.sizes()));
}
/// `x` in its `math_dtype`.
inline Buffer widened(const Buffer& x) { return converted(x, math_dtype(x.dtype())); }

/// `formula` of the elements of `first` and of the others, which broadcast to it. It is laid out like `first`.
template <typename Formula, typename... Others>
Buffer map(std::string name, const Formula& formula, const Buffer& first, const Others&... others) {
  const Sizes i = axes_for(first.sizes());
  return pointwise(std::move(name), i, formula(element(first, i), element(others, i)...), strides_like(first));
}

/// The sizes that two shapes broadcast to.
Sizes broadcast(const Call& call, const Sizes& a, const Sizes& b);
/// Requires that `x` broadcast to `sizes` without changing them.
void require_broadcasts(const Call& call, const Buffer& x, const Sizes& sizes);
void require_non_negative(const Call& call, const Sizes& sizes);
void require_groups(const Call& call, const Size& channels, const Size& groups);

/// A copy of `base` in which `value` goes to `target` for each point of `inner_axes`.
struct Writes {
  Sizes inner_axes;
  Sizes target;
  Expr value;
  /// Where set, it combines the value with what is there.
  std::function<Expr(const Expr&, const Expr&)> combine;
  bool distinct_targets = false;
};
Buffer updated(std::string name, const Buffer& base, const Writes& writes, Sizes strides);

}  // namespace tenfuse::ops
