// Tensors of bytes with scales and zero points. Their products run on the integer tiles.

#include "io/onnx/ops/families.h"
#include "io/onnx/ops/windows.h"

namespace tenfuse::io::onnx {
namespace {

bool is_zero(const Array& zero_point) { return !zero_point || zero_point.is_all(0); }

/// A scale or a zero point, ready to broadcast to `x`: one in all, one for each position along `axis`, or one for each
/// block of positions.
Array spread(const Array& parameter, const Array& x, std::int64_t axis, std::int64_t block = 0) {
  if (!parameter) return parameter;
  if (parameter.numel() == 1) return reshape(parameter, {});
  if (block == 0) return along(parameter, x.axis(axis), x.rank());
  return narrow(repeat_each(parameter, axis, block), axis, 0, x.size(axis));
}

Array less_zero_point(const Array& x, const Array& zero_point, DType dtype) {
  return is_zero(zero_point) ? cast(x, dtype) : cast(x, dtype) - cast(zero_point, dtype);
}

/// `steps` counts the scale. Ties go to even.
Array saturate(const Array& steps, const Array& zero_point, DType dtype) {
  if (!is_integer(dtype) || size_of(dtype) > 2) fail("cannot quantize to {}", name_of(dtype));
  const Array rounded = call("aten::round", widened(steps));
  const Array moved = is_zero(zero_point) ? rounded : rounded + cast(zero_point, rounded.dtype());
  return cast(clamp(moved, lowest(dtype), highest(dtype)), dtype);
}

Results quantize_linear(Node& n) {
  n.ignore({"saturate"});
  const auto parameter = [&](int k) {
    return spread(n.optional(k), n[0], n.integer("axis", 1), n.integer("block_size", 0));
  };
  const DType precision = n.dtype("precision", is_float(n[1].dtype()) ? n[1].dtype() : DType::float32);
  const DType dtype = n.dtype("output_dtype", n.optional(2) ? n[2].dtype() : DType::uint8);
  return saturate(cast(n[0], precision) / cast(parameter(1), precision), parameter(2), dtype);
}

/// In the ops that fuse-dequantize knows, where they can say it.
Results dequantize_linear(Node& n) {
  Builder& b = n.builder();
  const Array x = n[0];
  if (!is_integer(x.dtype())) fail("cannot dequantize {}", name_of(x.dtype()));
  const Array scale = cast(n[1], DType::float32);
  const Array zero = is_zero(n.optional(2)) ? Array() : n[2];
  const std::int64_t axis = n.integer("axis", 1);
  const std::int64_t block = n.integer("block_size", 0);
  const auto limit = [&](const Array& number) { return b.item(number.like(x)); };
  Array result;
  if (scale.numel() == 1) {
    const auto single = [&](const Array& parameter) {
      return parameter.values() ? b.item(parameter) : reshape(parameter, {});
    };
    result =
        call("quantized_decomposed::dequantize_per_tensor", x,
             {single(scale), zero ? single(zero) : 0, limit(lowest(x.dtype())), limit(highest(x.dtype())), x.dtype()});
  } else if (block == 0) {
    result = call("quantized_decomposed::dequantize_per_channel", pinned(x, axis, scale.size(0)),
                  {scale, zero ? cast(zero, DType::int32) : zero, axis, limit(lowest(x.dtype())),
                   limit(highest(x.dtype())), x.dtype()});
  } else if (scale.size(axis) * block == x.size(axis)) {
    result = call("torchao::dequantize_affine", x,
                  {replaced(Sizes(x.rank(), 1), x.axis(axis), block), scale, zero, x.dtype()});
  } else {
    result = less_zero_point(x, spread(zero, x, axis, block), DType::float32) * spread(scale, x, axis, block);
  }
  return cast(result, n.dtype("output_dtype", n[1].dtype()));
}

/// The bytes, their scale and their zero point.
Arrays quantize_dynamically(const Array& x) {
  const Shape all = axes_between(0, x.rank());
  const Array low = minimum(amin(x, all), 0);
  const Array high = maximum(amax(x, all), 0);
  const Array scale = where(equal(low, high), 1, (high - low) / 255);
  const Array zero_point = saturate(-low / scale, {}, DType::uint8);
  return {saturate(x / scale, zero_point, DType::uint8), scale, zero_point};
}

/// The tiles take signed weights, so an unsigned one and its zero point move down by 128.
std::pair<Array, Array> as_signed(const Array& weight, const Array& zero_point) {
  const Array zero = is_zero(zero_point) ? weight.builder().scalar(DType::int32, 0) : cast(zero_point, DType::int32);
  if (weight.dtype() != DType::uint8) return {weight, zero};
  const bool is_centred = zero_point && zero_point.is_all(128);
  return {cast(cast(weight, DType::int32) - 128, DType::int8), is_centred ? Array() : zero - 128};
}

/// For the left operand of a product: one in all, or one for each row.
Array for_rows(const Array& parameter) {
  if (!parameter || parameter.rank() > 1) return parameter;
  return parameter.numel() == 1 ? reshape(parameter, {}) : unsqueeze(parameter, 1);
}

Array integer_convolution(Node& n, const Array& given, const Array& weight, const Array& x_zero,
                          const Array& weight_zero) {
  Window window = window_for(n, given, weight);
  const Array zero = is_zero(x_zero) ? Array() : reshape(x_zero, {});
  if (const std::int64_t groups = n.count("group", 1); groups != 1) {
    // Floats are quicker, and exact for so few products of bytes.
    constexpr int kMostExactTerms = (1 << 24) / (255 * 255);
    const DType dtype =
        provably_le(product(sizes_between(weight, 1, weight.rank())), kMostExactTerms) ? DType::float32 : DType::int32;
    const Array centred = less_zero_point(weight, spread(weight_zero, weight, 0), dtype);
    return cast(convolve(less_zero_point(given, zero, dtype), centred, {}, window, groups), DType::int32);
  }
  const Array x = window.with_even_padding(pinned(given, 1, weight.size(1)), zero ? zero : 0);
  const auto sums_with = [&](const Array& bytes) {
    return call("tenfuse::integer_convolution", x,
                {call("tenfuse::to_words", bytes), zero, window.strides, window.before, window.dilations});
  };
  const auto [bytes, offset] = as_signed(weight, weight_zero);
  Array sums = sums_with(bytes);
  if (is_zero(offset)) return sums;
  return sums - spread(offset, sums, 1) * sums_with(n.builder().full(replaced(weight.sizes(), 0, 1), 1, DType::int8));
}

/// To the scale and the zero point that are inputs `k` and `k + 1`.
Array requantize(Node& n, const Array& sums, const Array& scale, int k) {
  return saturate(cast(sums, DType::float32) * (scale / widened(n[k])), n[k + 1], n[k + 1].dtype());
}

Results quantized_convolution(Node& n) {
  Array sums = integer_convolution(n, n[0], n[3], n[2], n[5]);
  if (n.optional(8)) sums = sums + along(n[8], 1, sums.rank());
  return requantize(n, sums, n[1] * spread(n[4], sums, 1), 6);
}

Results quantized_gemm(Node& n) {
  const auto oriented = [&](int k, std::string_view name) { return n.flag(name) ? transpose(n[k], 0, 1) : n[k]; };
  Array sums = integer_matmul(oriented(0, "transA"), oriented(3, "transB"), n[2], n[5]);
  if (n.optional(6)) sums = sums + n[6];
  const Array scale = n[1] * n[4] * n.real("alpha", 1);
  return n.optional(7) ? requantize(n, sums, scale, 7) : cast(sums, DType::float32) * scale;
}

/// Input `k`, by the scale and the zero point that follow it.
Array real_input(Node& n, int k) {
  return less_zero_point(n[k], spread(n.optional(k + 2), n[k], 0), DType::float32) * reshape(n[k + 1], {});
}

Array quantized_output(Node& n, const Array& result, int k, DType dtype) {
  return saturate(result / reshape(n[k], {}), spread(n.optional(k + 1), result, 0), dtype);
}

/// ONNX Runtime's ops that are a float op of one quantized input.
void add_quantized_function(Meanings& ops, std::string_view name, Array (*function)(Node& n, const Array& x)) {
  ops.add(fmt::format("com.microsoft.QLinear{}", name), [function](Node& n) {
    const bool is_channels_last = n.flag("channels_last");
    const Array x = real_input(n, 0);
    const Array result = is_channels_last ? move_axis(function(n, move_axis(x, -1, 1)), 1, -1) : function(n, x);
    return quantized_output(n, result, 3, n[0].dtype());
  });
}

Results quantized_concatenation(Node& n) {
  Arrays parts;
  for (int k = 2; n.optional(k); k += 3) parts.push_back(real_input(n, k));
  return quantized_output(n, concatenate(parts, n.integer("axis")), 0, n[2].dtype());
}

Array plus_bias(const Array& x, const Array& bias) { return bias ? x + bias : x; }

void add_runtime_ops(Meanings& ops) {
  ops.add("com.microsoft.QuantizeLinear", quantize_linear);
  ops.add("com.microsoft.DequantizeLinear", dequantize_linear);
  ops.add("com.microsoft.QGemm", quantized_gemm);
  ops.add("com.microsoft.MatMulIntegerToFloat", [](Node& n) {
    const Array scale = for_rows(widened(n[2])) * widened(n[3]);
    return plus_bias(cast(scaled_matmul(n[0], n[1], n.optional(4), n.optional(5), scale), n[2].dtype()), n.optional(6));
  });
  ops.add("com.microsoft.DynamicQuantizeMatMul", [](Node& n) {
    const Arrays a = quantize_dynamically(n[0]);
    return plus_bias(scaled_matmul(a[0], n[1], a[2], n.optional(3), a[1] * n[2]), n.optional(4));
  });
  ops.add("com.microsoft.QLinearAdd",
          [](Node& n) { return quantized_output(n, real_input(n, 0) + real_input(n, 3), 6, n[0].dtype()); });
  ops.add("com.microsoft.QLinearMul",
          [](Node& n) { return quantized_output(n, real_input(n, 0) * real_input(n, 3), 6, n[0].dtype()); });
  ops.add("com.microsoft.QLinearConcat", quantized_concatenation);
  add_quantized_function(ops, "Sigmoid", [](Node&, const Array& x) { return call("aten::sigmoid", x); });
  add_quantized_function(ops, "LeakyRelu",
                         [](Node& n, const Array& x) { return call("aten::leaky_relu", x, {n.real("alpha", 0.01F)}); });
  add_quantized_function(ops, "AveragePool", average_pool);
  add_quantized_function(ops, "GlobalAveragePool",
                         [](Node&, const Array& x) { return mean(x, axes_between(2, x.rank()), true); });
}

}  // namespace

Array integer_matmul(const Array& given, const Array& b, const Array& a_zero, const Array& b_zero) {
  const Array zero = is_zero(a_zero) ? Array() : for_rows(a_zero);
  if (b.rank() != 2)
    return matmul(less_zero_point(given, zero, DType::int32), less_zero_point(b, b_zero, DType::int32));
  const Array a = pinned(given, -1, b.size(0));
  a.builder().require_equal(
      a.size(-1), b.size(0),
      fmt::format("the sizes {} and {} cannot be multiplied", to_string(a.sizes()), to_string(b.sizes())));
  const auto [bytes, offset] = as_signed(b, b_zero);
  const Array sums = call("tenfuse::integer_linear", a, {call("tenfuse::to_words", transpose(bytes, 0, 1)), zero});
  return is_zero(offset) ? sums : sums - offset * sum(less_zero_point(a, zero, DType::int32), {-1}, true);
}

Array scaled_matmul(const Array& a, const Array& b, const Array& a_zero, const Array& b_zero, const Array& scale) {
  return cast(integer_matmul(a, b, a_zero, b_zero), DType::float32) * scale;
}

void add_quantized(Meanings& ops) {
  ops.add("QuantizeLinear", quantize_linear);
  ops.add("DequantizeLinear", dequantize_linear);
  ops.add("DynamicQuantizeLinear", [](Node& n) { return quantize_dynamically(n[0]); });
  ops.add("MatMulInteger", [](Node& n) { return integer_matmul(n[0], n[1], n.optional(2), n.optional(3)); });
  ops.add("ConvInteger", [](Node& n) { return integer_convolution(n, n[0], n[1], n.optional(2), n.optional(3)); });
  ops.add("QLinearMatMul", [](Node& n) {
    return requantize(n, integer_matmul(n[0], n[3], n[2], n[5]), for_rows(widened(n[1])) * widened(n[4]), 6);
  });
  ops.add("QLinearConv", quantized_convolution);
  add_runtime_ops(ops);
}

}  // namespace tenfuse::io::onnx
