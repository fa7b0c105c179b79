// Losses, each with its gradient where autograd has an op for that.

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

enum class Reduction : std::uint8_t { none, mean, sum };

Reduction reduction_at(const Call& call, int k) {
  const std::int64_t code = call.integer(k);
  expect(code >= 0 && code <= 2, "reduction must be 0 (none), 1 (mean) or 2 (sum), not {}", code);
  return static_cast<Reduction>(code);
}

Value reduce_loss(const Call& call, const Value& losses, int k) {
  const Reduction reduction = reduction_at(call, k);
  return reduction == Reduction::none
             ? losses
             : call.invoke(reduction == Reduction::mean ? "aten::mean" : "aten::sum", {losses});
}

Value smooth_l1(Call& call) {
  const Elementwise x(call, {0, 1}, Takes::floats);
  const Expr gap = abs(x[0] - x[1]);
  const Expr beta = x.parameter(3);
  return reduce_loss(call, x.result(select(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)), 2);
}

/// For a result that takes the dtype of one operand, whatever the others promote to.
DType float_dtype_of(const Call& call, int position) {
  expect(!call.operand(position).is_number, "expected a tensor, found a number");
  expect_float(call.tensor(position));
  return call.tensor(position).dtype();
}

Value cross_entropy_with_logits(Call& call) {
  const auto or_one = [&](int k) {
    return call.is_none(k) ? TensorValue{scalar_buffer(number_expr(1)), {}, true} : call.operand(k);
  };
  const Elementwise x(call, {call.operand(0), call.operand(1), or_one(2), or_one(3)}, Takes::floats);
  const Expr balance = call.is_none(3) ? constant(x.math(), 1) : (x[3] - 1) * x[1] + 1;
  const Expr loss = ((1 - x[1]) * x[0] - balance * log_sigmoid(x[0])) * x[2];
  // Eager works in place on `1 - target`.
  return reduce_loss(call, x.result_as_is(cast(float_dtype_of(call, 1), loss)), 4);
}

/// The class of each sample, from the arguments `(self, target, weight, reduction, ignore_index)` that start at
/// `first`.
class Classes {
 public:
  Classes(const Call& call, const Buffer& scores, int first)
      : axis_(scores.rank() > 1 ? 1 : 0),
        target_(checked_target(call, scores, call.tensor(first + 1), axis_)),
        ignored_(call.size(first + 4)),
        classes_(call,
                 map(
                     "class", [&](const Expr& c) { return select(eq(c, ignored_), 0, c); }, target_),
                 scores.sizes()[axis_]),
        weight_(call.optional_tensor(first + 2)),
        dtype_(math_dtype(scores.dtype())) {
    if (weight_.defined()) call.require_sizes(weight_, {scores.sizes()[axis_]}, "the weight");
  }

  int axis() const { return axis_; }
  const Sizes& sizes() const { return target_.sizes(); }
  Size at(const Sizes& i) const { return classes_.at(i); }
  /// `value` times the sample's weight, or 0 where the sample is ignored.
  Expr weighted(const Sizes& i, const Expr& value) const {
    return select(eq(element(target_, i), ignored_), 0,
                  weight_.defined() ? value * cast(dtype_, weight_(at(i))) : value);
  }

 private:
  static Buffer checked_target(const Call& call, const Buffer& scores, const Buffer& target, int axis) {
    expect_float(scores);
    expect(scores.rank() > 0 && is_integer(target.dtype()), "expected scores and a class index for each sample");
    const Buffer shaped = scores.rank() == 1 && target.sizes() == Sizes{1} ? reshape(target, {}) : target;
    call.require_sizes(shaped, erased(scores.sizes(), axis), "the target");
    return converted(shaped, DType::int64);
  }

  int axis_;
  Buffer target_;
  Expr ignored_;
  Indices classes_;
  Buffer weight_;
  DType dtype_;
};

/// The loss, and the total weight.
Values negative_log_likelihood(const Call& call, const Buffer& scores) {
  const Classes classes(call, scores, 0);
  const DType dtype = scores.dtype();
  const Sizes i = axes_for(classes.sizes());
  const Buffer losses =
      pointwise("nll", i, classes.weighted(i, -widen(scores.at(inserted(i, classes.axis(), classes.at(i))))));
  const Reduction reduction = reduction_at(call, 3);
  if (reduction == Reduction::none && !i.empty()) return {converted(losses, dtype), scalar_buffer(constant(dtype, 0))};
  const Axes all = axes_from(0, losses.rank());
  const Buffer total =
      reduced(pointwise("weight", i, classes.weighted(i, constant(losses.dtype(), 1))), all, Combine::sum);
  const Expr sum = reduced(losses, all, Combine::sum)();
  return {scalar_buffer(cast(dtype, reduction == Reduction::mean ? sum / total() : sum)), converted(total, dtype)};
}

Value negative_log_likelihood_backward(Call& call) {
  const Buffer scores = call.tensor(1);
  const Classes classes(call, scores, 1);
  require_broadcasts(call, call.tensor(0), classes.sizes());
  const Sizes i = axes_for(scores.sizes());
  const Sizes sample = erased(i, classes.axis());
  Expr gradient = cast(math_dtype(scores.dtype()), element(call.tensor(0), sample));
  if (reduction_at(call, 4) == Reduction::mean) gradient = gradient / call.number(6, gradient.dtype());
  const Expr is_target = eq(Expr(classes.at(sample)), Expr(i[classes.axis()]));
  return pointwise("nll_backward", i, cast(scores.dtype(), select(is_target, classes.weighted(sample, -gradient), 0)));
}

Value cross_entropy(Call& call) {
  expect(call.real(5) == 0, "label smoothing is not supported");
  return negative_log_likelihood(call,
                                 call.apply("aten::log_softmax", {call[0], call.tensor(0).rank() > 1 ? 1 : 0}))[0];
}

}  // namespace

void add_losses(Registry& ops) {
  ops.add("aten::mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", [](Call& call) {
    const Elementwise x(call, {0, 1}, Takes::floats);
    return reduce_loss(call, x.result((x[0] - x[1]) * (x[0] - x[1])), 2);
  });
  ops.add("aten::mse_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor",
          [](Call& call) -> Value {
            const Elementwise x(call, {1, 2, 0}, Takes::floats);
            const Size count = reduction_at(call, 3) == Reduction::mean ? product(call.tensor(1).sizes()) : Size(1);
            const Value gradient = x.contiguous_result(2 / cast(x.math(), count) * (x[0] - x[1]) * x[2]);
            return converted(gradient.as<TensorValue>()->buffer, float_dtype_of(call, 1));
          });
  ops.add("aten::l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor", [](Call& call) {
    return reduce_loss(call, call.invoke("aten::abs", {call.invoke("aten::sub", {call[0], call[1]})}), 2);
  });
  ops.add("aten::smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.) -> Tensor", smooth_l1);
  ops.add(
      "aten::binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? "
      "pos_weight=None, "
      "int reduction=1) -> Tensor",
      cross_entropy_with_logits);

  constexpr std::string_view kClasses =
      "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100";
  ops.add(message("aten::nll_loss({}) -> Tensor", kClasses),
          [](Call& call) { return negative_log_likelihood(call, call.tensor(0))[0]; });
  ops.alias("aten::nll_loss_nd", "aten::nll_loss");
  ops.add(message("aten::nll_loss_forward({}) -> (Tensor, Tensor)", kClasses),
          [](Call& call) -> Value { return negative_log_likelihood(call, call.tensor(0)); });
  ops.add(
      "aten::nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction, "
      "int ignore_index, Tensor total_weight) -> Tensor",
      negative_log_likelihood_backward);
  ops.add(message("aten::cross_entropy_loss({}, float label_smoothing=0.) -> Tensor", kClasses), cross_entropy);
}

}  // namespace tenfuse::ops
