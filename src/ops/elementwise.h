#pragma once

// Broadcasting and type promotion, as in eager.

#include "ops/build.h"
#include "ops/registry.h"

namespace tenfuse::ops {

/// The dtypes that an elementwise op takes.
enum class Takes : std::uint8_t {
  all,
  /// All but bool.
  numbers,
  floats,
  /// Bool and the integers.
  bits,
  integers,
  /// All, but bool and the integers become float.
  as_float,
};

/// What `torch.result_type` gives: 0-d tensors, and after them numbers, count only where they raise the category.
DType result_dtype(const Call& call, std::span<const TensorValue> operands);

/// Whether eager writes a result of one dtype into a tensor of another.
bool can_cast(DType from, DType to);

/// The operands of an elementwise op, at one position of the result.
class Elementwise {
 public:
  /// `positions` are those of the operands among the arguments. The first `unpromoted` have no say in the dtype.
  Elementwise(const Call& call, std::initializer_list<int> positions, Takes takes = Takes::all, int unpromoted = 0);
  Elementwise(const Call& call, std::vector<TensorValue> operands, Takes takes = Takes::all, int unpromoted = 0);

  /// The promoted dtype, and the one that the formula works in: float for the narrow floats, uint8 for bool.
  DType dtype() const { return dtype_; }
  DType math() const { return dtype_ == DType::boolean ? DType::uint8 : math_dtype(dtype_); }
  const TensorValue& operand(int k) const { return operands_[k]; }

  /// Operand `k` in its own dtype, promoted, and then ready for arithmetic.
  Expr raw(int k) const { return element(operands_[k].buffer, axes_); }
  Expr promoted(int k) const { return cast(dtype_, raw(k)); }
  Expr operator[](int k) const { return cast(math(), promoted(k)); }
  /// As `[k]`, but a single value is not rounded to a narrow float first: eager's products and quotients do so.
  Expr unrounded(int k) const;
  /// An argument that is no operand, ready for arithmetic.
  Expr parameter(int position) const { return call_->number(position, math()); }

  /// The result, rounded to the promoted dtype.
  Value result(const Expr& value) const { return result_as_is(cast(dtype_, value)); }
  Value result_as_is(const Expr& value) const;
  /// For the few ops that lay their result out alike whatever the operands.
  Value contiguous_result(const Expr& value) const { return pointwise(call_->label(), axes_, cast(dtype_, value)); }

 private:
  const Call* call_;
  std::vector<TensorValue> operands_;
  DType dtype_;
  Sizes axes_;
  Sizes strides_;
};

/// Adds `name(Tensor self)` or `name(Tensor self, Tensor other)`. A formula that gives a bool keeps that dtype.
void add_unary(Registry& ops, std::string_view name, Takes takes, Expr (*formula)(const Expr&));
void add_binary(Registry& ops, std::string_view name, Takes takes, Expr (*formula)(const Expr&, const Expr&));

/// Python's `//` and `%`, for integers and floats. Integer division by zero is the caller's to check.
Expr floor_quotient(const Expr& a, const Expr& b);
Expr floor_remainder(const Expr& a, const Expr& b);

Expr log_sigmoid(const Expr& x);

/// NaN in `x` passes. An undefined bound is no bound.
Expr clamp(const Expr& x, const Expr& low, const Expr& high);

}  // namespace tenfuse::ops
