#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

enum class Softmax : std::uint8_t { plain, safe, logarithm };

Value softmax(const Call& call, DType dtype, Softmax form) {
  const Buffer given = converted(call.tensor(0), dtype);
  expect_float(given);
  const Buffer x = widened(given);
  const int axis = call.axis(1, x.rank());
  using enum Exponentials::Unshifted;
  const Exponentials parts(x, x.rank() == 0 ? Axes{} : Axes{axis}, form == Softmax::safe ? all_minus_infinity : none);
  if (form != Softmax::logarithm) return converted(parts.normalized(), dtype);
  const Buffer log_sum = map("log_sum", [](const Expr& sum) { return log(sum); }, parts.sum);
  const Sizes i = axes_for(x.sizes());
  return pointwise("log_softmax", i, cast(dtype, element(x, i) - element(parts.shift, i) - element(log_sum, i)));
}

void add_softmax(Registry& ops, std::string_view name, std::string_view core_name, Softmax form) {
  ops.add_closure(message("{}(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", name), Kind::plain,
                  [form](Call& call) { return softmax(call, call.dtype_or(2, call.tensor(0).dtype()), form); });
  if (core_name.empty()) return;
  ops.add_closure(message("{}(Tensor self, int dim, bool half_to_float) -> Tensor", core_name), Kind::plain,
                  [form](Call& call) {
                    const DType dtype = call.tensor(0).dtype();
                    return softmax(call, call.flag(2) && dtype != DType::float64 ? DType::float32 : dtype, form);
                  });
}

Buffer inverse_root(const Buffer& variance, const Expr& epsilon) {
  return map("rstd", [&](const Expr& value) { return 1 / sqrt(value + epsilon); }, variance);
}

/// The mean and the biased variance, in two passes. They keep the axes.
struct Moments {
  Buffer mean;
  Buffer centred;
  Buffer variance;

  Moments(const Buffer& x, const Axes& axes)
      : mean(centre_of(x, axes)),
        centred(map(
            "centred", [](const Expr& value, const Expr& centre) { return value - centre; }, x, mean)),
        variance(mean_square_of(centred, axes)) {}
};

/// `x * scale * weight + bias`, where the last two may be undefined.
Buffer scaled(const Call& call, const Buffer& x, const Buffer& scale, const Buffer& weight, const Buffer& bias) {
  const Sizes i = axes_for(x.sizes());
  const auto at = [&](const Buffer& operand) { return cast(x.dtype(), element(operand, i)); };
  Expr value = at(x) * at(scale);
  if (weight.defined() && bias.defined()) {
    value = fma(value, at(weight), at(bias));
  } else if (weight.defined() || bias.defined()) {
    value = weight.defined() ? value * at(weight) : value + at(bias);
  }
  return pointwise(call.label(), i, cast(call.tensor(0).dtype(), value));
}

/// Optional argument `k`, which must have `sizes`, viewed as `viewed`.
Buffer parameter(const Call& call, int k, const char* what, const Sizes& sizes, const Sizes& viewed) {
  if (call.is_none(k)) return {};
  call.require_sizes(call.tensor(k), sizes, what);
  expect_float(call.tensor(k));
  return reshape(call.tensor(k), viewed);
}

/// Saved statistics are float where a narrow input has float parameters.
DType statistics_dtype(const Call& call, std::initializer_list<int> parameters) {
  DType dtype = call.tensor(0).dtype();
  for (const int k : parameters) {
    if (!call.is_none(k) && is_narrow_float(dtype)) dtype = call.tensor(k).dtype();
  }
  return dtype;
}

/// The trailing axes of argument 0 that argument 1 gives the sizes of.
Axes normalized_axes(const Call& call) {
  const Buffer x = call.tensor(0);
  const Sizes sizes = call.sizes(1);
  expect_float(x);
  constexpr const char* kFault = "the sizes {} do not end with the normalized shape {}";
  expect(!sizes.empty() && std::ssize(sizes) <= x.rank(), kFault, x.sizes(), sizes);
  Axes axes = axes_from(x.rank() - static_cast<int>(sizes.size()), x.rank());
  for (std::size_t k = 0; k < sizes.size(); ++k)
    call.require_equal(x.sizes()[axes[k]], sizes[k], kFault, x.sizes(), sizes);
  return axes;
}

Values layer_norm(const Call& call) {
  const Axes axes = normalized_axes(call);
  const Sizes sizes = call.sizes(1);
  const Moments moments(widened(call.tensor(0)), axes);
  const Buffer scale = inverse_root(moments.variance, call.number(4, moments.mean.dtype()));
  const DType saved = statistics_dtype(call, {2, 3});
  return {scaled(call, moments.centred, scale, parameter(call, 2, "the weight", sizes, sizes),
                 parameter(call, 3, "the bias", sizes, sizes)),
          converted(moments.mean, saved), converted(scale, saved)};
}

Values rms_norm(const Call& call) {
  const Axes axes = normalized_axes(call);
  const Buffer x = widened(call.tensor(0));
  const double least_step = x.dtype() == DType::float64 ? 0x1p-52 : 0x1p-23;
  const Buffer scale =
      inverse_root(mean_square_of(x, axes), call.is_none(3) ? Expr(least_step) : call.number(3, x.dtype()));
  const Buffer result = scaled(call, x, scale, parameter(call, 2, "the weight", call.sizes(1), call.sizes(1)), {});
  return {in_format_of(call.tensor(0), result), scale};
}

Values group_norm(const Call& call, const Size& groups, int weight, int epsilon) {
  const Buffer x = call.tensor(0);
  expect_channels(x);
  const Size& channels = x.sizes()[1];
  require_groups(call, channels, groups);
  const Sizes grouped = inserted(replaced(x.sizes(), 1, groups), 2, channels / groups);
  const Sizes per_channel = joined(part(grouped, 1, 3), Sizes(x.rank() - 2, 1));
  const Moments moments(widened(reshape(x, grouped)), axes_from(2, x.rank() + 1));
  const Buffer scale = inverse_root(moments.variance, call.number(epsilon, moments.mean.dtype()));
  const Buffer result =
      scaled(call, moments.centred, scale, parameter(call, weight, "the weight", {channels}, per_channel),
             parameter(call, weight + 1, "the bias", {channels}, per_channel));
  const auto saved = [&](const Buffer& statistic) {
    return converted(reshape(statistic, part(grouped, 0, 2)), statistics_dtype(call, {weight, weight + 1}));
  };
  return {in_format_of(x, reshape(result, x.sizes())), saved(moments.mean), saved(scale)};
}

/// Arguments 0 to 4 are the input, the weight, the bias, the running mean and the running variance.
class BatchNorm {
 public:
  BatchNorm(const Call& call, bool training, int epsilon) : call_(call), x_(call.tensor(0)), training_(training) {
    expect_channels(x_);
    if (training) {
      axes_ = axes_beside_channels(x_.rank());
      const Moments moments(widened(x_), axes_);
      mean_ = reshape(moments.mean, {channels()});
      variance_ = reshape(moments.variance, {channels()});
    } else {
      expect(!call.is_none(3) && !call.is_none(4), "running_mean and running_var are needed outside training");
      mean_ = per_channel(3, "running_mean");
      variance_ = per_channel(4, "running_var");
    }
    inverse_root_ = inverse_root(variance_, call.number(epsilon, mean_.dtype()));
  }

  Buffer result() const {
    const Sizes c = axes_for({channels()});
    const Buffer weight = per_channel(1, "the weight");
    const Buffer bias = per_channel(2, "the bias");
    const Buffer scale = weight.defined() ? pointwise("scale", c, inverse_root_.at(c) * weight.at(c)) : inverse_root_;
    const Buffer shift = pointwise("shift", c, (bias.defined() ? bias.at(c) : Expr(0)) - mean_.at(c) * scale.at(c));
    const Sizes i = axes_for(x_.sizes());
    return pointwise("batch_norm", i, cast(x_.dtype(), fma(widen(x_.at(i)), scale(i[1]), shift(i[1]))),
                     strides_in(format(), x_.sizes()));
  }

  /// The result, and what the backward pass needs.
  Values results() const {
    const DType dtype = statistics_dtype(call_, {1, 2, 3, 4});
    const Buffer nothing = filled({0}, constant(dtype, 0));
    return {result(), training_ ? converted(mean_, dtype) : nothing,
            training_ ? converted(inverse_root_, dtype) : nothing};
  }

  /// The running mean and variance after this batch.
  Values running(int momentum) const {
    if (!training_) return {call_[3], call_[4]};
    const Expr share = call_.number(momentum, mean_.dtype());
    const Expr count = cast(mean_.dtype(), count_of(x_, axes_));
    const Sizes c = axes_for({channels()});
    const auto moved = [&](int k, const Expr& now) {
      const Expr before = per_channel(k, "a running statistic").at(c);
      return pointwise("running", c, cast(call_.tensor(k).dtype(), share * now + (1 - share) * before));
    };
    return {moved(3, mean_.at(c)), moved(4, variance_.at(c) * count / (count - 1))};
  }

 private:
  const Size& channels() const { return x_.sizes()[1]; }

  MemoryFormat format() const {
    using enum MemoryFormat;
    for (const MemoryFormat dense : {contiguous, channels_last, channels_last_3d}) {
      if (is_contiguous_in(dense, x_)) return dense;
    }
    return suggested_format(x_);
  }
  Buffer per_channel(int k, const char* what) const {
    const Buffer given = parameter(call_, k, what, {channels()}, {channels()});
    return given.defined() ? converted(given, math_dtype(x_.dtype())) : given;
  }

  const Call& call_;
  Buffer x_;
  bool training_;
  Axes axes_;
  Buffer mean_;
  Buffer variance_;
  Buffer inverse_root_;
};

/// Whether argument 5 asks for the batch's own statistics.
bool uses_own_statistics(const Call& call) {
  expect(!call.flag(5) || (call.is_none(3) && call.is_none(4)),
         "updating the running statistics is not supported; call .eval() on the model first");
  return call.flag(5);
}

Value instance_norm(Call& call) {
  const Buffer x = call.tensor(0);
  expect_channels(x);
  const Value result =
      uses_own_statistics(call) ? group_norm(call, x.sizes()[1], 1, 7)[0] : BatchNorm(call, false, 7).result();
  return call.invoke("aten::contiguous", {result});
}

Values weight_norm(const Call& call) {
  const Buffer v = call.tensor(0);
  const std::int64_t kept = call.integer(2);
  Axes axes = axes_from(0, v.rank());
  if (kept != -1) std::erase(axes, wrap_axis(kept, v.rank()));
  expect_float(v);
  const Buffer squares = map("square", [](const Expr& x) { return widen(x) * widen(x); }, v);
  const Buffer norm =
      map("norm", [](const Expr& sum) { return sqrt(sum); }, reduced_keeping(squares, axes, Combine::sum));
  // Eager's fused kernel reads `g` as one gain for each norm, whatever its sizes.
  require_broadcasts(call, call.tensor(1), norm.sizes());
  const Buffer gain = call.apply("aten::div", {converted(call.tensor(1), norm.dtype()), norm});
  return {scaled(call, widened(v), gain, {}, {}), norm};
}

Value cosine_similarity(Call& call) {
  const Sizes sizes = broadcast(call, call.tensor(0).sizes(), call.tensor(1).sizes());
  const DType dtype = call.as_float(promote(call.tensor(0).dtype(), call.tensor(1).dtype()));
  const auto unit = [&](int k) {
    const Buffer x = expand(converted(call.tensor(k), dtype), sizes);
    const Value norm = call.invoke("aten::linalg_vector_norm", {x, 2, call[2], true});
    return call.invoke("aten::div", {x, call.invoke("aten::clamp_min", {norm, call[3]})});
  };
  return call.invoke("aten::sum", {call.invoke("aten::mul", {unit(0), unit(1)}), call[2], false, {}});
}

void add_batch_norms(Registry& ops) {
  const auto schema = [](std::string_view name, std::string_view rest, std::string_view results) {
    return message(
        "{}(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, {}) -> {}", name,
        rest, results);
  };
  constexpr std::string_view kTraining = "bool training, float momentum, float eps";
  ops.add(schema("aten::batch_norm", "bool training, float momentum, float eps, bool cudnn_enabled", "Tensor"),
          [](Call& call) -> Value { return BatchNorm(call, uses_own_statistics(call), 7).result(); });
  ops.add(schema("aten::native_batch_norm", kTraining, "(Tensor, Tensor, Tensor)"),
          [](Call& call) -> Value { return BatchNorm(call, uses_own_statistics(call), 7).results(); });
  ops.alias("aten::_native_batch_norm_legit", "aten::native_batch_norm");
  ops.add(
      message(
          "aten::_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, {}) -> (Tensor, Tensor, Tensor)",
          kTraining),
      [](Call& call) {
        return call.invoke("aten::native_batch_norm", {call[0], call[1], call[2], {}, {}, call[3], call[4], call[5]});
      });
  ops.add(schema("aten::_native_batch_norm_legit_no_training", "float momentum, float eps", "(Tensor, Tensor, Tensor)"),
          [](Call& call) -> Value { return BatchNorm(call, false, 6).results(); });
  ops.add(schema("aten::_native_batch_norm_legit_functional", kTraining, "(Tensor, Tensor, Tensor, Tensor, Tensor)"),
          [](Call& call) -> Value {
            expect(!call.is_none(3) && !call.is_none(4), "running_mean and running_var are needed");
            const BatchNorm norm(call, call.flag(5), 7);
            Values results = norm.results();
            for (const Value& statistic : norm.running(6)) results.push_back(statistic);
            return results;
          });
  ops.add(
      schema("aten::instance_norm", "bool use_input_stats, float momentum, float eps, bool cudnn_enabled", "Tensor"),
      instance_norm);
}

}  // namespace

void add_normalization(Registry& ops) {
  add_softmax(ops, "aten::softmax", "aten::_softmax", Softmax::plain);
  add_softmax(ops, "aten::log_softmax", "aten::_log_softmax", Softmax::logarithm);
  add_softmax(ops, "aten::_safe_softmax", "", Softmax::safe);
  ops.add(
      "aten::layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enable=True) -> Tensor",
      [](Call& call) { return layer_norm(call)[0]; });
  ops.add(
      "aten::native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps) -> "
      "(Tensor, Tensor, Tensor)",
      [](Call& call) -> Value { return layer_norm(call); });
  ops.add("aten::rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor",
          [](Call& call) { return rms_norm(call)[0]; });
  ops.add("aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) -> (Tensor, Tensor)",
          [](Call& call) -> Value { return rms_norm(call); });
  ops.add(
      "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enabled=True) -> Tensor",
      [](Call& call) { return group_norm(call, call.size(1), 2, 4)[0]; });
  ops.add(
      "aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float "
      "eps) "
      "-> (Tensor, Tensor, Tensor)",
      [](Call& call) -> Value { return group_norm(call, call.size(6), 1, 7); });
  add_batch_norms(ops);
  ops.add("aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
          [](Call& call) { return weight_norm(call)[0]; });
  ops.add("aten::_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
          [](Call& call) -> Value { return weight_norm(call); });
  ops.add("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor", cosine_similarity);
}

}  // namespace tenfuse::ops
