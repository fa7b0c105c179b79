// Comparisons, logic, bits, and the ops that choose among values.

#include "ops/elementwise.h"
#include "ops/families/families.h"

namespace tenfuse::ops {
namespace {

Expr truth(const Expr& x) { return cast(DType::boolean, x); }

Expr is_infinite(const Expr& x, double side) {
  if (!is_float(x.dtype())) return constant(DType::boolean, 0);
  return side == 0 ? eq(abs(x), kInfinity) : eq(x, side * kInfinity);
}

Expr is_finite(const Expr& x) { return is_float(x.dtype()) ? abs(x) < kInfinity : constant(DType::boolean, 1); }

/// On the promoted values themselves, since a bool's complement is not a byte's.
void add_bitwise(Registry& ops, std::string_view name, Takes takes, Expr (*formula)(const Expr&, const Expr&)) {
  ops.add_closure(std::string(name) + "(Tensor self, Tensor other) -> Tensor", Kind::elementwise,
                  [takes, formula](Call& call) {
                    const Elementwise x(call, {0, 1}, takes);
                    return x.result(formula(x.promoted(0), x.promoted(1)));
                  });
}

Value is_close(Call& call) {
  expect_same_dtype(call.tensor(0), call.tensor(1));
  const Elementwise x(call, {0, 1}, Takes::as_float);
  const Expr error = abs(x.promoted(0) - x.promoted(1));
  const Expr relative = cast(x.dtype(), abs(x[1] * x.parameter(2)));
  Expr close = eq(x.raw(0), x.raw(1)) | (is_finite(error) & (error <= relative + cast(x.dtype(), x.parameter(3))));
  if (call.flag(4)) close = close | (is_nan(x[0]) & is_nan(x[1]));
  return x.result_as_is(close);
}

/// A bound of `clamp`, which is an operand and an argument.
Expr bound(const Call& call, const Elementwise& x, int operand, int position) {
  return x.operand(operand).is_number ? cast(x.math(), call.number(position, x.dtype())) : x[operand];
}

/// `low` and `high` are positions among the arguments, or 0 for none.
Value clamp_between(const Call& call, int low, int high) {
  if (low > 0 && call.is_none(low)) low = 0;
  if (high > 0 && call.is_none(high)) high = 0;
  expect(low > 0 || high > 0, "at least one of min and max must be given");
  std::vector<TensorValue> operands = {call.operand(0)};
  if (low > 0) operands.push_back(call.operand(low));
  if (high > 0) operands.push_back(call.operand(high));
  const int last = static_cast<int>(operands.size()) - 1;
  const Elementwise x(call, std::move(operands));
  return x.result(
      clamp(x[0], low > 0 ? bound(call, x, 1, low) : Expr(), high > 0 ? bound(call, x, last, high) : Expr()));
}

Value where(Call& call) {
  const Elementwise x(call, {0, 1, 2}, Takes::all, 1);
  const DType dtype = x.operand(0).dtype();
  expect(dtype == DType::boolean || dtype == DType::uint8, "the condition must be bool, not {}", dtype);
  return x.result(select(truth(x.raw(0)), x.promoted(1), x.promoted(2)));
}

Value masked_fill(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer mask = call.tensor(1);
  expect(mask.dtype() == DType::boolean, "the mask must be bool, not {}", mask.dtype());
  const Sizes i = axes_for(broadcast(call, x.sizes(), mask.sizes()));
  return pointwise("masked_fill", i, select(element(mask, i), call.number(2, x.dtype()), element(x, i)));
}

void add_predicates(Registry& ops) {
  add_binary(ops, "aten::eq", Takes::all, eq);
  add_binary(ops, "aten::ne", Takes::all, ne);
  add_binary(ops, "aten::lt", Takes::all, [](const Expr& a, const Expr& b) { return a < b; });
  add_binary(ops, "aten::le", Takes::all, [](const Expr& a, const Expr& b) { return a <= b; });
  add_binary(ops, "aten::gt", Takes::all, [](const Expr& a, const Expr& b) { return a > b; });
  add_binary(ops, "aten::ge", Takes::all, [](const Expr& a, const Expr& b) { return a >= b; });
  ops.alias("aten::not_equal", "aten::ne");
  ops.alias("aten::less", "aten::lt");
  ops.alias("aten::less_equal", "aten::le");
  ops.alias("aten::greater", "aten::gt");
  ops.alias("aten::greater_equal", "aten::ge");
  ops.add(
      "aten::isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> Tensor",
      Kind::elementwise, is_close);
  add_unary(ops, "aten::isnan", Takes::all, is_nan);
  add_unary(ops, "aten::isinf", Takes::all, [](const Expr& x) { return is_infinite(x, 0); });
  add_unary(ops, "aten::isposinf", Takes::all, [](const Expr& x) { return is_infinite(x, 1); });
  add_unary(ops, "aten::isneginf", Takes::all, [](const Expr& x) { return is_infinite(x, -1); });
  add_unary(ops, "aten::isfinite", Takes::all, is_finite);
  add_unary(ops, "aten::signbit", Takes::all, sign_bit);
}

void add_logic(Registry& ops) {
  add_unary(ops, "aten::logical_not", Takes::all, [](const Expr& x) { return ~truth(x); });
  add_bitwise(ops, "aten::bitwise_and", Takes::bits, [](const Expr& a, const Expr& b) { return a & b; });
  add_bitwise(ops, "aten::bitwise_or", Takes::bits, [](const Expr& a, const Expr& b) { return a | b; });
  add_bitwise(ops, "aten::bitwise_xor", Takes::bits, [](const Expr& a, const Expr& b) { return a ^ b; });
  add_bitwise(ops, "aten::bitwise_left_shift", Takes::integers, [](const Expr& a, const Expr& b) { return a << b; });
  add_bitwise(ops, "aten::bitwise_right_shift", Takes::integers, [](const Expr& a, const Expr& b) { return a >> b; });
  add_binary(ops, "aten::logical_and", Takes::all, [](const Expr& a, const Expr& b) { return truth(a) & truth(b); });
  add_binary(ops, "aten::logical_or", Takes::all, [](const Expr& a, const Expr& b) { return truth(a) | truth(b); });
  add_binary(ops, "aten::logical_xor", Takes::all, [](const Expr& a, const Expr& b) { return truth(a) ^ truth(b); });
  ops.add("aten::bitwise_not(Tensor self) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0}, Takes::bits);
    return x.result(~x.promoted(0));
  });
  ops.alias("aten::__and__", "aten::bitwise_and");
  ops.alias("aten::__or__", "aten::bitwise_or");
  ops.alias("aten::__xor__", "aten::bitwise_xor");
  ops.alias("aten::__lshift__", "aten::bitwise_left_shift");
  ops.alias("aten::__rshift__", "aten::bitwise_right_shift");
}

}  // namespace

void add_comparison(Registry& ops) {
  add_predicates(ops);
  add_logic(ops);
  add_binary(ops, "aten::maximum", Takes::all, maximum);
  add_binary(ops, "aten::minimum", Takes::all, minimum);
  ops.alias("aten::max", "aten::maximum");
  ops.alias("aten::min", "aten::minimum");
  add_binary(ops, "aten::fmax", Takes::all,
             [](const Expr& a, const Expr& b) { return select(is_nan(b), a, max(a, b)); });
  add_binary(ops, "aten::fmin", Takes::all,
             [](const Expr& a, const Expr& b) { return select(is_nan(b), a, min(a, b)); });
  ops.add("aten::clamp(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor", Kind::elementwise,
          [](Call& call) { return clamp_between(call, 1, 2); });
  ops.alias("aten::clip", "aten::clamp");
  ops.add("aten::clamp_min(Tensor self, Tensor min) -> Tensor", Kind::elementwise,
          [](Call& call) { return clamp_between(call, 1, 0); });
  ops.add("aten::clamp_max(Tensor self, Tensor max) -> Tensor", Kind::elementwise,
          [](Call& call) { return clamp_between(call, 0, 1); });
  ops.add("aten::where(Tensor condition) -> Tensor[]", Kind::scalar,
          [](Call& call) { return call.invoke("aten::nonzero_numpy", {call[0]}); });
  ops.add("aten::where(Tensor condition, Tensor self, Tensor other) -> Tensor", Kind::elementwise, where);
  ops.add("aten::masked_fill(Tensor self, Tensor mask, Tensor value) -> Tensor", Kind::elementwise, masked_fill);
  ops.add("aten::heaviside(Tensor self, Tensor values) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0, 1});
    return x.result(select(eq(x[0], 0), x[1], cast(x.math(), x[0] > 0)));
  });
}

}  // namespace tenfuse::ops
