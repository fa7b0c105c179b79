// The ops that autograd's backward graphs are made of. Argument 0 is always the result's gradient.

#include <numbers>

#include "ops/convolve.h"
#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

Expr gelu_slope(const Expr& x, const std::string& approximate) {
  constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  if (approximate == "none") return normal_cdf(x) + x * exp(x * x * -0.5) * kDensity;
  expect(approximate == "tanh", "approximate must be 'none' or 'tanh', not '{}'", approximate);
  constexpr double kCubic = 0.044715;
  const Expr gate = sigmoid(4 * kDensity * x * (1 + kCubic * x * x));
  return gate + x * gate * (1 - gate) * (4 * kDensity) * (1 + 3 * kCubic * x * x);
}

/// `formula` reads the gradient and then the second tensor. Eager lays the result out by the operand at `leader`.
void add_slope(Registry& ops, std::string_view name, std::string_view parameters, int leader,
               Expr (*formula)(const Call&, const Expr&, const Expr&)) {
  ops.add_closure(message("{}(Tensor grad_output, {}) -> Tensor", name, parameters), Kind::elementwise,
                  [=](Call& call) {
                    const Elementwise x(call, {leader, 1 - leader}, Takes::floats);
                    return x.result(formula(call, x[leader], x[1 - leader]));
                  });
}

void add_activation_gradients(Registry& ops) {
  add_slope(
      ops, "aten::threshold_backward", "Tensor self, Scalar threshold", 1,
      [](const Call& call, const Expr& g, const Expr& x) { return select(x <= call.number(2, x.dtype()), 0, g); });
  add_slope(ops, "aten::hardtanh_backward", "Tensor self, Scalar min_val, Scalar max_val", 0,
            [](const Call& call, const Expr& g, const Expr& x) {
              return select((x <= call.number(2, x.dtype())) | (x >= call.number(3, x.dtype())), 0, g);
            });
  add_slope(
      ops, "aten::leaky_relu_backward", "Tensor self, Scalar negative_slope, bool self_is_result", 1,
      [](const Call& call, const Expr& g, const Expr& x) { return select(x > 0, g, g * call.number(2, x.dtype())); });
  add_slope(ops, "aten::sigmoid_backward", "Tensor output", 0,
            [](const Call&, const Expr& g, const Expr& y) { return g * (1 - y) * y; });
  add_slope(ops, "aten::tanh_backward", "Tensor output", 0,
            [](const Call&, const Expr& g, const Expr& y) { return g * fma(-y, y, 1); });
  add_slope(ops, "aten::silu_backward", "Tensor self", 0, [](const Call&, const Expr& g, const Expr& x) {
    const Expr gate = sigmoid(x);
    return g * gate * (1 + x * (1 - gate));
  });
  add_slope(ops, "aten::gelu_backward", "Tensor self, *, str approximate='none'", 0,
            [](const Call& call, const Expr& g, const Expr& x) { return g * gelu_slope(x, call.text(2)); });
}

Value softmax_backward(const Call& call, bool logarithm) {
  expect_float(call.tensor(0));
  expect_same_dtype(call.tensor(0), call.tensor(1));
  const Buffer gradient = widened(call.tensor(0));
  const Buffer output = widened(call.tensor(1));
  call.require_sizes(output, gradient.sizes(), "the output");
  const Axes axes = gradient.rank() == 0 ? Axes{} : Axes{call.axis(2, gradient.rank())};
  const Buffer terms =
      logarithm ? gradient : map("product", [](const Expr& g, const Expr& y) { return g * y; }, gradient, output);
  const Sizes i = axes_for(gradient.sizes());
  const Expr sum = element(reduced_keeping(terms, axes, Combine::sum), i);
  const Expr value = logarithm ? gradient.at(i) - exp(output.at(i)) * sum : (gradient.at(i) - sum) * output.at(i);
  // Only a softmax that widened a half goes back to its input's dtype.
  const DType dtype = call.tensor(0).dtype();
  const bool was_widened = dtype == DType::float32 && call.dtype(3) == DType::float16;
  return pointwise("softmax_backward", i, cast(was_widened ? DType::float16 : dtype, value));
}

/// The results for which the list in argument `k` is true, and None for the others.
Value masked_results(const Call& call, int k, Values results) {
  const Values& mask = call.list(k);
  expect(mask.size() == results.size(), "output_mask must have {} flags", results.size());
  for (std::size_t result = 0; result < mask.size(); ++result) {
    if (constant_of(number_expr(mask[result])) == 0.0) results[result] = {};
  }
  return results;
}

/// For `y = (x - mean) * scale * weight + bias`, where the last four broadcast to `x`. The statistics were taken over
/// `axes` (none if they were given), and the parameters are shared along `shared`.
Values normalization_backward(const Call& call, const Buffer& given, const Buffer& x, const Buffer& mean,
                              const Buffer& scale, const Buffer& weight, const Axes& axes, const Axes& shared) {
  expect_float(x);
  call.require_sizes(given, x.sizes(), "the gradient");
  const DType math = math_dtype(x.dtype());
  const Sizes i = axes_for(x.sizes());
  const auto at = [&](const Buffer& operand) {
    require_broadcasts(call, operand, x.sizes());
    return cast(math, element(operand, i));
  };
  const Buffer gradient = converted(given, math);
  const Buffer normal = pointwise("normal", i, (at(x) - at(mean)) * at(scale));
  const Buffer weighted = weight.defined() ? pointwise("weighted", i, at(gradient) * at(weight)) : gradient;
  Expr slope = at(weighted);
  if (!axes.empty()) {
    slope = slope - at(mean_of(weighted, axes)) -
            at(normal) * at(mean_of(pointwise("product", i, at(weighted) * at(normal)), axes));
  }
  const auto parameter_gradient = [&](const Buffer& terms) {
    return call.invoke("aten::contiguous", {converted(reduced(terms, shared, Combine::sum),
                                                      weight.defined() ? weight.dtype() : x.dtype())});
  };
  return {pointwise("norm_backward", i, cast(x.dtype(), slope * at(scale))),
          parameter_gradient(pointwise("product", i, at(gradient) * at(normal))), parameter_gradient(gradient)};
}

Value layer_norm_backward(Call& call) {
  const int rank = call.tensor(1).rank();
  const int first = rank - static_cast<int>(call.sizes(2).size());
  expect(first >= 0, "the normalized shape {} does not fit the input", call.sizes(2));
  return masked_results(call, 7,
                        normalization_backward(call, call.tensor(0), call.tensor(1), call.tensor(3), call.tensor(4),
                                               call.optional_tensor(5), axes_from(first, rank), axes_from(0, first)));
}

Value batch_norm_backward(Call& call) {
  const Buffer x = call.tensor(1);
  expect_channels(x);
  const auto per_channel = [&](const Buffer& given) {
    call.require_sizes(given, {x.sizes()[1]}, "each statistic and the weight");
    return reshape(given, replaced(Sizes(x.rank() - 1, 1), 0, x.sizes()[1]));
  };
  const Axes others = axes_beside_channels(x.rank());
  const bool training = call.flag(7);
  const Buffer scale = training
                           ? call.tensor(6)
                           : call.apply("aten::rsqrt", {call.invoke("aten::add", {widened(call.tensor(4)), call[8]})});
  Values results = normalization_backward(
      call, call.tensor(0), call.tensor(1), per_channel(call.tensor(training ? 5 : 3)), per_channel(scale),
      call.is_none(2) ? Buffer() : per_channel(call.tensor(2)), training ? others : Axes{}, others);
  results[0] = restrided(results[0].as<TensorValue>()->buffer, strides_in(suggested_format(x), x.sizes()));
  return masked_results(call, 9, results);
}

Value group_norm_backward(Call& call) {
  const Buffer x = call.tensor(1);
  expect_channels(x);
  const Size groups = call.size(8);
  require_groups(call, x.sizes()[1], groups);
  const Sizes sizes = {x.sizes()[0], groups, x.sizes()[1] / groups, product(part(x.sizes(), 2, x.rank()))};
  const auto shaped = [&](int k, const Sizes& given, const Sizes& wanted) {
    if (call.is_none(k)) return Buffer();
    call.require_sizes(call.tensor(k), given, "an operand");
    return reshape(call.tensor(k), wanted);
  };
  const auto statistic = [&](int k) { return shaped(k, {sizes[0], groups}, {sizes[0], groups, 1, 1}); };
  Values results =
      normalization_backward(call, shaped(0, x.sizes(), sizes), reshape(x, sizes), statistic(2), statistic(3),
                             shaped(4, {x.sizes()[1]}, {groups, sizes[2], 1}), {2, 3}, {0, 3});
  results[0] = in_format_of(x, reshape(results[0].as<TensorValue>()->buffer, x.sizes()));
  for (const int k : {1, 2}) results[k] = call.invoke("aten::flatten", {results[k]});
  return masked_results(call, 9, results);
}

/// The scores are computed again, whole.
Value attention_backward(Call& call) {
  for (int k = 0; k < 5; ++k) expect_rank(call.tensor(k), 4, "each operand");
  expect(call.real(6) == 0, "dropout is not supported");
  const auto op = [&](std::string_view name, const Values& arguments) { return call.apply(name, arguments); };
  const auto turned = [](const Buffer& x) { return transpose(x, 2, 3); };
  const Buffer gradient = widened(call.tensor(0));
  const Buffer query = widened(call.tensor(1));
  const Size heads = call.tensor(2).sizes()[1];
  require_groups(call, query.sizes()[1], heads);
  const Size group = query.sizes()[1] / heads;
  const Buffer key = op("aten::repeat_interleave", {widened(call.tensor(2)), group, 1});
  const Buffer value = op("aten::repeat_interleave", {widened(call.tensor(3)), group, 1});
  const Value scale =
      call.is_none(9) ? number_value(1 / sqrt(cast(DType::float64, max(query.sizes()[3], 1)))) : call[9];

  Buffer scores = op("aten::mul", {op("aten::matmul", {query, turned(key)}), scale});
  if (!call.is_none(8)) {
    expect_float(call.tensor(8));
    scores = op("aten::add", {scores, converted(call.tensor(8), scores.dtype())});
  }
  call.require_sizes(call.tensor(5), part(scores.sizes(), 0, 3), "the logsumexp");
  Buffer weights =
      op("aten::exp", {op("aten::sub", {scores, unsqueeze(converted(call.tensor(5), scores.dtype()), 3)})});
  if (call.flag(7)) weights = op("aten::tril", {weights});
  const Buffer common = reduced_keeping(op("aten::mul", {gradient, widened(call.tensor(4))}), {3}, Combine::sum);
  const Buffer slopes =
      op("aten::mul",
         {op("aten::mul", {weights, op("aten::sub", {op("aten::matmul", {gradient, turned(value)}), common})}), scale});

  const auto finished = [&](const Buffer& sums, int k) {
    const Buffer own =
        k == 1 ? sums : reduced(op("aten::unflatten", {sums, 1, Sizes{heads, group}}), {2}, Combine::sum);
    call.require_sizes(own, call.tensor(k).sizes(), "an operand's gradient");
    return restrided(converted(own, call.tensor(k).dtype()), dense_strides(own.sizes(), {0, 2, 1, 3}));
  };
  return Values{finished(op("aten::matmul", {slopes, key}), 1),
                finished(op("aten::matmul", {turned(slopes), query}), 2),
                finished(op("aten::matmul", {turned(weights), gradient}), 3)};
}

Value convolution_backward(Call& call) {
  const Buffer gradient = call.tensor(0);
  const Buffer x = call.tensor(1);
  const Buffer weight = call.tensor(2);
  const Buffer forward =
      call.apply("aten::convolution", {x, weight, {}, call[4], call[5], call[6], call[7], call[8], call[9]});
  expect_rank(x, weight.rank(), "the input");
  expect_same_dtype(gradient, x);
  call.require_sizes(gradient, forward.sizes(), "the gradient");
  const int count = x.rank() - 2;
  const Size groups = call.size(9);
  const Sizes padding = per_axis(call, 5, count, 0, "padding");
  Window window{per_axis(call, 4, count, 1, "stride"), padding, {}, per_axis(call, 6, count, 1, "dilation")};
  // A transposed convolution is the gradient of a plain one, from `image` to `features`.
  const bool is_transposed = call.flag(7);
  const Buffer& image = is_transposed ? gradient : x;
  const Buffer& features = is_transposed ? x : gradient;

  // A tap's gradient sums over the batch and over the places where the tap was used.
  const Sizes w = axes_for(weight.sizes());
  const Sizes r = inner_axes_for(erased(features.sizes(), 1));
  Sizes source = {r[0], w[0] / (weight.sizes()[0] / groups) * weight.sizes()[1] + w[1]};
  for (int k = 0; k < count; ++k) {
    source.push_back(r[k + 1] * window.stride[k] + w[k + 2] * window.dilation[k]);
    const Size covered =
        (features.sizes()[k + 2] - 1) * window.stride[k] + (weight.sizes()[k + 2] - 1) * window.dilation[k] + 1;
    window.after.push_back(covered - padding[k] - image.sizes()[k + 2]);
  }
  const Buffer input = padded(image, joined({0, 0}, padding), joined({0, 0}, padding), constant(x.dtype(), 0));
  const Buffer taps =
      contracted("weight_backward", contraction(w, r, features.at(inserted(r, 1, w[0])), input.at(source)));
  const Buffer slopes = is_transposed ? convolve(call, gradient, weight, window, groups)
                                      : convolve_transposed(call, gradient, weight, window, groups);

  const MemoryFormat format = std::max(suggested_format(x), suggested_format(weight));
  const auto finished = [&](const Buffer& sums) {
    return restrided(converted(sums, x.dtype()), strides_in(format, sums.sizes()));
  };
  const Axes others = axes_beside_channels(x.rank());
  return masked_results(
      call, 10,
      {finished(slopes), finished(taps), converted(reduced(widened(gradient), others, Combine::sum), x.dtype())});
}

Value max_pool_backward(Call& call) {
  const Buffer x = call.tensor(1);
  expect(x.rank() == 3 || x.rank() == 4, "expected 3 or 4 dimensions, found {}", x.sizes());
  const auto flat = [&](const Value& image) { return call.invoke("aten::flatten", {image, -2}); };
  const Value zeros = flat(filled(x.sizes(), constant(x.dtype(), 0)));
  const Buffer sums = call.apply("aten::scatter_add", {zeros, -1, flat(call[7]), flat(call[0])});
  return in_format_of(x, reshape(sums, x.sizes()));
}

Value embedding_backward(Call& call) {
  expect(!call.flag(4), "scale_grad_by_freq is not supported");
  const Buffer gradient = call.tensor(0);
  const Buffer given = call.tensor(1);
  expect_float(gradient);
  expect_rank(gradient, given.rank() + 1, "the gradient");
  call.require_sizes(given, part(gradient.sizes(), 0, given.rank()), "the indices");
  require_non_negative(call, {call.size(2)});
  const Sizes r = inner_axes_for(gradient.sizes());
  const Size row = Indices(call, given, call.size(2)).at(part(r, 0, given.rank()));
  const Writes update{.inner_axes = r,
                      .target = {row, r.back()},
                      .value = select(eq(Expr(row), Expr(call.size(3))), 0, gradient.at(r)),
                      .combine = Reducer::sum(gradient.dtype()).combine};
  return updated("embedding_backward", filled({call.size(2), gradient.sizes().back()}, constant(gradient.dtype(), 0)),
                 update, {});
}

/// The gradient of a view: zeros of the sizes in argument 1, with argument 0 scattered into them.
Value view_backward(const Call& call, std::string_view scatter) {
  Values arguments = call.arguments();
  arguments[0] = call.invoke("aten::new_zeros", {call[0], call[1]});
  arguments[1] = call[0];
  return call.invoke(scatter, arguments);
}

}  // namespace

void add_gradients(Registry& ops) {
  add_activation_gradients(ops);
  constexpr std::string_view kSoftmax =
      "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor";
  ops.add(message("aten::_softmax_backward_data{}", kSoftmax),
          [](Call& call) { return softmax_backward(call, false); });
  ops.add(message("aten::_log_softmax_backward_data{}", kSoftmax),
          [](Call& call) { return softmax_backward(call, true); });
  ops.add(
      "aten::native_layer_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean, Tensor "
      "rstd, "
      "Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      layer_norm_backward);
  ops.add(
      "aten::native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, "
      "Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[3] output_mask) -> "
      "(Tensor, Tensor, Tensor)",
      batch_norm_backward);
  ops.add(
      "aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, int "
      "N, "
      "int C, int HxW, int group, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      group_norm_backward);
  ops.add(
      "aten::_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor key, Tensor "
      "value, "
      "Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, Tensor? attn_mask=None, float? scale=None) -> "
      "(Tensor, Tensor, Tensor)",
      attention_backward);
  ops.add(
      "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] stride, "
      "int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups, bool[3] output_mask) -> "
      "(Tensor, Tensor, Tensor)",
      convolution_backward);
  ops.add(
      "aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
      "int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
      max_pool_backward);
  ops.add(
      "aten::embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, "
      "bool scale_grad_by_freq) -> Tensor",
      embedding_backward);
  ops.add(
      "aten::slice_backward(Tensor grad_output, int[] input_sizes, int dim, int start, int end, int step) -> Tensor",
      [](Call& call) { return view_backward(call, "aten::slice_scatter"); });
  ops.add("aten::select_backward(Tensor grad_output, int[] input_sizes, int dim, int index) -> Tensor",
          [](Call& call) { return view_backward(call, "aten::select_scatter"); });
}

}  // namespace tenfuse::ops
