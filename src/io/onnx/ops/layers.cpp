// Matrix products, normalisation and losses.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Results gemm(Node& n) {
  const Array a = n.flag("transA") && n[0].rank() > 1 ? transpose(n[0], -1, -2) : n[0];
  expect_rank(n[1], 2, "B");
  const bool is_transposed = n.flag("transB");
  const double alpha = n.real("alpha", 1);
  const double beta = n.real("beta", 1);
  const Array c = n.optional(2) && beta != 0 ? n[2] : Array();
  if (is_float(a.dtype()) && alpha == 1 && (!c || (beta == 1 && c.rank() == 1))) {
    const Array weight = is_transposed ? n[1] : transpose(n[1], 0, 1);
    return call("aten::linear", pinned(a, -1, weight.size(1)), {weight, c});
  }
  const auto times = [](const Array& x, double factor) {
    return factor == 1 ? x : (is_float(x.dtype()) ? x : cast(x, DType::float64)) * factor;
  };
  const Array scaled = times(matmul(widened(a), widened(is_transposed ? transpose(n[1], 0, 1) : n[1])), alpha);
  if (!c) return cast(scaled, a.dtype());
  const Array added = times(widened(c), beta);
  const DType common = promote(scaled.dtype(), added.dtype());
  return cast(cast(scaled, common) + cast(added, common), a.dtype());
}

Results grouped_matmul(Node& n) {
  const Array weights = n.flag("transB") ? transpose(n[1], -1, -2) : n[1];
  const Array rows = unsqueeze(unsqueeze(widened(n[0]), 1), 1);
  const Array products = select(matmul(rows, take(widened(weights), 0, n[2])), 2, 0);
  return cast(n.optional(3) ? products + take(widened(n[3]), 0, n[2]) : products, n[0].dtype());
}

Results einsum(Node& n) {
  std::string equation(n.text("equation"));
  std::erase(equation, ' ');
  return n.builder().op("aten::einsum", {std::string_view(equation), n.inputs()});
}

double epsilon_of(Node& n) {
  // Statistics are in float or better anyway.
  n.ignore({"stash_type"});
  return n.real("epsilon", 1e-5F);
}

Array variance_of(const Array& x, const Shape& axes) {
  const Array centred = x - mean(x, axes, true);
  return mean(centred * centred, axes, true);
}

Results layer_normalization(Node& n) {
  const int axis = n[0].axis(n.integer("axis", -1));
  const Array result = normalize(n[0], axis, n[1], n.optional(2), epsilon_of(n), true);
  if (n.output_count() == 1) return result;
  const Array x = widened(n[0]);
  const Shape axes = axes_between(axis, x.rank());
  const DType saved = n.dtype("stash_type", DType::float32);
  return Arrays{result, cast(mean(x, axes, true), saved),
                cast(call("aten::rsqrt", variance_of(x, axes) + epsilon_of(n)), saved)};
}

Results rms_normalization(Node& n) {
  return normalize(cast(n[0], promote(n[0].dtype(), n[1].dtype())), n.integer("axis", -1), n[1], {}, epsilon_of(n),
                   false);
}

Results batch_normalization(Node& n) {
  const Array x = pinned(n[0].rank() == 1 ? unsqueeze(n[0], 1) : n[0], 1, n[1].size(0));
  const double momentum = n.real("momentum", 0.9F);
  if (!n.flag("spatial", true)) fail("'spatial' must be 1");
  const auto normalized = [&](const Array& centre, const Array& variance) {
    return reshape(call("aten::batch_norm", x, {n[1], n[2], centre, variance, false, 0.0, epsilon_of(n), false}),
                   n[0].sizes());
  };
  if (!n.flag("training_mode")) return normalized(n[3], n[4]);
  Shape axes = axes_between(0, x.rank());
  axes.erase(axes.begin() + 1);
  const Array centre = mean(widened(x), axes);
  const Array variance = flatten(variance_of(widened(x), axes));
  const auto moved = [&](const Array& before, const Array& now) {
    return before * momentum + cast(now, before.dtype()) * (1 - momentum);
  };
  return Arrays{normalized(centre, variance), moved(n[3], centre), moved(n[4], variance)};
}

Results instance_normalization(Node& n) {
  const Array x = pinned(n[0], 1, n[1].size(0));
  return call("aten::group_norm", x, {x.size(1), n[1], n[2], epsilon_of(n)});
}

Results group_normalization(Node& n) {
  const Size groups = n.count("num_groups");
  // Before opset 21, a group has one scale and one bias.
  const Size sharers = n.opset() < 21 ? n[0].size(1) / groups : 1;
  const Array weight = repeat_each(n[1], 0, sharers);
  return call("aten::group_norm", pinned(n[0], 1, weight.size(0)),
              {groups, weight, repeat_each(n[2], 0, sharers), epsilon_of(n)});
}

Results mean_variance_normalization(Node& n) {
  const Array x = widened(n[0]);
  Shape axes = n.integers("axes", {0, 2, 3});
  if (axes.empty()) axes = axes_between(0, x.rank());
  return cast((x - mean(x, axes, true)) / (call("aten::sqrt", variance_of(x, axes)) + n.real("epsilon", 1e-9F)),
              n[0].dtype());
}

Results lp_normalization(Node& n) {
  const Shape axes{n.integer("axis", -1)};
  // Scaled first, so that the squares neither overflow nor vanish.
  const Array peak = amax(call("aten::abs", widened(n[0])), axes, true);
  const Array x = widened(n[0]) / where(equal(peak, 0) | ~call("aten::isfinite", peak), 1, peak);
  const Array norm = call("aten::linalg_vector_norm", x, {n.count("p", 2), axes, true});
  return cast(where(equal(norm, 0), 0, x / norm), n[0].dtype());
}

Results local_response_normalization(Node& n) {
  const Array x = widened(n[0]);
  const std::int64_t size = n.count("size");
  const Array windows = call("aten::unfold", pad_axis(x * x, 1, (size - 1) / 2, size / 2, 0), {1, size, 1});
  const Array base = sum(windows, {-1}) * (n.real("alpha", 1e-4F) / static_cast<double>(size)) + n.real("bias", 1);
  return cast(x / elementwise("aten::pow", base, n.real("beta", 0.75)), n[0].dtype());
}

Array negative_log_likelihood(Node& n, const Array& log_chances) {
  const Array given = cast(n[1], DType::int64);
  const Array counts = n.has("ignore_index") ? ~equal(given, n.integer("ignore_index"))
                                             : n.builder().full(given.sizes(), 1, DType::boolean);
  const Array target = where(counts, given, 0);
  const Array picked = select(call("aten::gather", widened(log_chances), {1, unsqueeze(target, 1)}), 1, 0);
  const Array weights = where(counts, n.optional(2) ? take(widened(n[2]), 0, target) : Array(1).like(picked), 0);
  Array loss = where(counts, -picked * weights, 0);
  const std::string_view reduction = n.choice("reduction", {"mean", "sum", "none"});
  const Shape all = axes_between(0, loss.rank());
  if (reduction != "none") loss = reduction == "sum" ? sum(loss, all) : sum(loss, all) / sum(weights, all);
  return cast(loss, n[0].dtype());
}

}  // namespace

Array normalize(const Array& given, std::int64_t axis, const Array& weight, const Array& bias, double epsilon,
                bool centres) {
  const Array x = weight && weight.rank() == 1 && weight.size(0) != 1 ? pinned(given, -1, weight.size(0)) : given;
  const Sizes sizes = sizes_between(x, x.axis(axis), x.rank());
  const auto fits = [&](const Array& parameter) { return !parameter || parameter.sizes() == sizes; };
  if (fits(weight) && fits(bias)) {
    return centres ? call("aten::layer_norm", x, {sizes, weight, bias, epsilon})
                   : call("aten::rms_norm", x, {sizes, weight, epsilon});
  }
  const Array scaled = normalize(x, axis, {}, {}, epsilon, centres) * weight;
  return bias ? scaled + bias : scaled;
}

void add_layers(Meanings& ops) {
  ops.add("MatMul", [](Node& n) { return matmul(n[0], n[1]); });
  ops.add("Gemm", gemm);
  ops.add("GroupedMatMul", grouped_matmul);
  ops.add("Einsum", einsum);
  ops.add("LayerNormalization", layer_normalization);
  ops.add("RMSNormalization", rms_normalization);
  // It is ONNX Runtime's, though it has no domain.
  ops.add("SimplifiedLayerNormalization", rms_normalization);
  ops.add("BatchNormalization", batch_normalization);
  ops.add("InstanceNormalization", instance_normalization);
  ops.add("GroupNormalization", group_normalization);
  ops.add("MeanVarianceNormalization", mean_variance_normalization);
  ops.add("LpNormalization", lp_normalization);
  ops.add("LRN", local_response_normalization);
  ops.add("NegativeLogLikelihoodLoss", [](Node& n) { return negative_log_likelihood(n, n[0]); });
  ops.add("SoftmaxCrossEntropyLoss", [](Node& n) {
    const Array log_chances = log_softmax(widened(n[0]), 1);
    return Arrays{negative_log_likelihood(n, log_chances), cast(log_chances, n[0].dtype())};
  });
}

}  // namespace tenfuse::io::onnx
