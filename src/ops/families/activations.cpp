#include <numbers>

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

Value gelu(Call& call) {
  const Elementwise x(call, {0}, Takes::floats);
  const std::string& approximate = call.text(1);
  if (approximate == "none") return x.result(x[0] * normal_cdf(x[0]));
  expect(approximate == "tanh", "approximate must be 'none' or 'tanh', not '{}'", approximate);
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x.result(x[0] * sigmoid(x[0] * fma(x[0] * x[0], kLinear * 0.044715, kLinear)));
}

Expr elu(const Expr& x, const Expr& alpha, const Expr& scale, const Expr& input_scale) {
  return select(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale));
}

Expr relu6(const Expr& x) { return clamp(x, 0, 6); }
Value hardtanh(Call& call) {
  const Elementwise x(call, {0}, Takes::numbers);
  const auto limit = [&](int k) { return cast(x.math(), call.number(k, x.dtype())); };
  return x.result(clamp(x[0], limit(1), limit(2)));
}

Value softplus(Call& call) {
  const Elementwise x(call, {0}, Takes::floats);
  const Expr scaled = x[0] * x.parameter(1);
  return x.result(select(scaled > x.parameter(2), x[0], log1p(exp(scaled)) / x.parameter(1)));
}

Value prelu_broadcast(Call& call) {
  expect_same_dtype(call.tensor(0), call.tensor(1));
  const Elementwise x(call, {0, 1}, Takes::floats);
  return x.result(select(x[0] > 0, x[0], x[0] * x[1]));
}

Value prelu(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer weight = call.tensor(1);
  expect(weight.rank() <= 1, "the weight must be 0-d or 1-d, not {}", weight.sizes());
  Sizes sizes(x.rank(), 1);
  if (!is_one(product(weight.sizes()))) {
    expect(x.rank() >= 2, "a weight for each channel needs an input of 2 or more dimensions, not {}", x.sizes());
    call.require_sizes(weight, {x.sizes()[1]}, "the weight");
    sizes[1] = x.sizes()[1];
  }
  return call.invoke("aten::_prelu_kernel", {x, reshape(weight, sizes)});
}

Value glu(Call& call) {
  const Buffer x = call.tensor(0);
  expect(x.rank() > 0, "the input must not be 0-d");
  const int axis = call.axis(1, x.rank());
  const Size half = x.sizes()[axis] / 2;
  call.require_equal(half * 2, x.sizes()[axis], "dimension {} of {} must be even", axis, x.sizes());
  const Elementwise halves(call, {{slice(x, axis, {0, half})}, {slice(x, axis, {half, half})}}, Takes::floats);
  return halves.result(halves[0] * sigmoid(halves[1]));
}

Value dropout(Call& call) {
  const double p = call.real(1);
  expect(p >= 0 && p <= 1, "the probability must be between 0 and 1, not {}", p);
  expect(p == 0 || !call.flag(2), "random numbers are not supported; call .eval() on the model first");
  return call.tensor(0);
}

}  // namespace

void add_activations(Registry& ops) {
  add_unary(ops, "aten::relu", Takes::numbers, [](const Expr& x) { return maximum(0, x); });
  add_unary(ops, "aten::relu6", Takes::numbers, relu6);
  ops.add("aten::gelu(Tensor self, *, str approximate='none') -> Tensor", Kind::elementwise, gelu);
  add_unary(ops, "aten::silu", Takes::floats, [](const Expr& x) { return x * sigmoid(x); });
  add_unary(ops, "aten::mish", Takes::floats, [](const Expr& x) { return x * tanh(log1p(exp(x))); });
  add_unary(ops, "aten::hardsigmoid", Takes::floats, [](const Expr& x) { return relu6(x + 3) / 6; });
  add_unary(ops, "aten::hardswish", Takes::floats, [](const Expr& x) { return x * relu6(x + 3) / 6; });
  ops.add("aten::log_sigmoid_forward(Tensor self) -> (Tensor, Tensor)", [](Call& call) -> Value {
    const Elementwise x(call, {0}, Takes::floats);
    return Values{x.contiguous_result(log_sigmoid(x[0])), x.contiguous_result(exp(-abs(x[0])))};
  });
  ops.add("aten::log_sigmoid(Tensor self) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0}, Takes::floats);
    return x.contiguous_result(log_sigmoid(x[0]));
  });
  ops.add("aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", Kind::elementwise, hardtanh);
  ops.add("aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor", Kind::elementwise, softplus);
  ops.add("aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0}, Takes::floats);
    return x.result(select(x[0] > 0, x[0], x[0] * x.parameter(1)));
  });
  ops.add("aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor", Kind::elementwise,
          [](Call& call) {
            const Elementwise x(call, {0}, Takes::floats);
            return x.result(elu(x[0], x.parameter(1), x.parameter(2), x.parameter(3)));
          });
  ops.add("aten::selu(Tensor self) -> Tensor", Kind::elementwise,
          [](Call& call) { return call.invoke("aten::elu", {call[0], 1.6732632423543772, 1.0507009873554805}); });
  ops.add("aten::celu(Tensor self, Scalar alpha=1.) -> Tensor", Kind::elementwise, [](Call& call) {
    expect(call.real(1) != 0, "alpha must not be 0");
    return call.invoke("aten::elu", {call[0], call[1], 1, 1 / call.real(1)});
  });
  ops.add("aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0}, Takes::numbers);
    return x.result(select(x[0] <= x.parameter(1), x.parameter(2), x[0]));
  });
  ops.add("aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0}, Takes::floats);
    return x.result(select(abs(x.promoted(0)) <= call.number(1, x.dtype()), 0, x[0]));
  });
  ops.add("aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", Kind::elementwise, [](Call& call) {
    const Elementwise x(call, {0}, Takes::floats);
    expect(call.real(1) >= 0, "lambd must not be negative");
    const Expr lambda = widen(call.number(1, x.dtype()));
    return x.result(select(abs(x[0]) <= lambda, 0, x[0] - copysign(lambda, x[0])));
  });
  ops.add("aten::_prelu_kernel(Tensor self, Tensor weight) -> Tensor", Kind::elementwise, prelu_broadcast);
  ops.add("aten::prelu(Tensor self, Tensor weight) -> Tensor", prelu);
  ops.add("aten::glu(Tensor self, int dim=-1) -> Tensor", glu);
  ops.add("aten::dropout(Tensor input, float p, bool train) -> Tensor", Kind::view, dropout);
  ops.alias("aten::feature_dropout", "aten::dropout");
  ops.alias("aten::alpha_dropout", "aten::dropout");
  ops.alias("aten::feature_alpha_dropout", "aten::dropout");
}

}  // namespace tenfuse::ops
