// Quantization in plain integer tensors: the ops of PT2E, and torchao's. Each is the ATen ops that PyTorch runs for it.

#include <cmath>

#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// A scale or a zero point for each position along argument 3's axis, ready to broadcast.
Value per_channel(const Call& call, int k) {
  if (call.is_none(k)) return 0;
  const Buffer x = call.tensor(0);
  expect(x.rank() > 0, "the tensor must not be 0-d");
  const int axis = call.axis(3, x.rank());
  call.require_sizes(call.tensor(k), {x.sizes()[axis]}, "the scales and the zero points");
  return reshape(call.tensor(k), replaced(Sizes(x.rank(), 1), axis, x.sizes()[axis]));
}

/// A number, or a tensor that holds one.
Value per_tensor(const Call& call, int k) {
  return call[k].as<TensorValue>() ? call.invoke("aten::item", {call[k]}) : call[k];
}

/// `limits` is the position of quant_min; quant_max and the dtype follow.
Value quantize_plain(const Call& call, const Value& scale, const Value& zero_point, int limits) {
  expect_float(call.tensor(0));
  const Value inverse =
      scale.as<TensorValue>() ? call.invoke("aten::reciprocal", {scale}) : call.invoke("aten::div", {1.0, scale});
  const Value steps = call.invoke("aten::round", {call.invoke("aten::mul", {widened(call.tensor(0)), inverse})});
  const Value moved = call.invoke("aten::add", {steps, zero_point});
  return converted(call.apply("aten::clamp", {moved, per_tensor(call, limits), per_tensor(call, limits + 1)}),
                   call.dtype(limits + 2));
}

Value dequantize_plain(const Call& call, const Buffer& x, const Value& scale, const Value& zero_point, DType dtype) {
  return converted(call.apply("aten::mul", {call.invoke("aten::sub", {x, zero_point}), scale}), dtype);
}

/// The least and the greatest integer.
struct Limits {
  double least;
  double most;
};

/// From arguments `k` and `k + 1`, or else those of `dtype`.
Limits limits_at(const Call& call, int k, DType dtype) {
  expect(is_integer(dtype) && size_of(dtype) <= 4, "cannot quantize to {}", dtype);
  return {call.is_none(k) ? *constant_of(lowest(dtype)) : call.real(k),
          call.is_none(k + 1) ? *constant_of(~lowest(dtype)) : call.real(k + 1)};
}

/// What the values along some axes span, with zero included.
class ValueRange {
 public:
  ValueRange(const Call& call, const Buffer& x, const Axes& axes, Limits limits) : call_(call), limits_(limits) {
    expect_float(x);
    for (const int axis : axes) call.require_le(1, x.sizes()[axis], "a tensor of sizes {} has no range", x.sizes());
    low_ = map("low", [](const Expr& value) { return minimum(value, 0); }, reduced(x, axes, Combine::minimum));
    high_ = map("high", [](const Expr& value) { return maximum(value, 0); }, reduced(x, axes, Combine::maximum));
  }

  Value affine_scale() const { return divide(call_.invoke("aten::sub", {high_, low_}), limits_.most - limits_.least); }
  Value symmetric_scale() const {
    return divide(call_.invoke("aten::maximum", {call_.invoke("aten::neg", {low_}), high_}),
                  (limits_.most - limits_.least) / 2);
  }
  Value unclipped_scale() const {
    const Value below = divide(low_, limits_.least);
    const Value above = divide(high_, limits_.most);
    return call_.invoke("aten::where", {call_.invoke("aten::gt", {below, above}), below, above});
  }
  Buffer zero_point(const Value& scale) const {
    const Value steps = call_.invoke("aten::round", {divide(low_, scale)});
    return call_.apply("aten::clamp",
                       {call_.invoke("aten::rsub", {steps, limits_.least}), limits_.least, limits_.most});
  }

 private:
  Value divide(const Value& a, const Value& b) const { return call_.invoke("aten::div", {a, b}); }

  const Call& call_;
  Limits limits_;
  Buffer low_;
  Buffer high_;
};

Value choose_for_tensor(const Call& call, bool is_symmetric) {
  const Buffer x = call.tensor(0);
  const ValueRange range(call, x, axes_from(0, x.rank()), limits_at(call, 1, call.dtype(4)));
  const Buffer least = filled({1}, constant(DType::float32, call.real(3)));
  const Buffer scale =
      call.apply("aten::maximum", {is_symmetric ? range.symmetric_scale() : range.affine_scale(), least});
  const Buffer middle = filled({1}, constant(DType::int64, call.dtype(4) == DType::uint8 ? 128 : 0));
  return Values{converted(scale, DType::float64),
                is_symmetric ? middle : converted(range.zero_point(scale), DType::int64)};
}

/// A tensor whose axes are split so that each block is a box of whole axes.
struct Blocked {
  Buffer values;
  Axes axes;
  /// The sizes of one value for each block: beside `values`, and beside the tensor.
  Sizes kept;
  Sizes counts;

  Blocked(const Call& call, int block_sizes) {
    const Buffer x = call.tensor(0);
    const Sizes block = call.sizes(block_sizes);
    expect(std::ssize(block) == x.rank(), "blocks of {} do not fit the sizes {}", block, x.sizes());
    Sizes sizes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Size& size = x.sizes()[axis];
      const bool is_whole = provably_equal(block[axis], size);
      if (!is_whole) require_groups(call, size, block[axis]);
      counts.push_back(is_whole ? Size(1) : size / block[axis]);
      if (!is_whole || is_one(size)) {
        sizes.push_back(counts.back());
        kept.push_back(counts.back());
      }
      if (is_one(block[axis])) continue;
      axes.push_back(static_cast<int>(sizes.size()));
      sizes.push_back(block[axis]);
      kept.emplace_back(1);
    }
    values = reshape(x, sizes);
  }

  Buffer for_each_block(const Call& call, int k) const {
    const Buffer given = call.tensor(k);
    call.require_equal(product(given.sizes()), product(kept), "{} has the sizes {}, for {} blocks",
                       call.parameter_name(k), given.sizes(), counts);
    return reshape(given, kept);
  }
};

Value choose_for_blocks(Call& call) {
  const Blocked x(call, 2);
  const Limits limits = limits_at(call, 4, call.dtype(3));
  const ValueRange range(call, x.values, x.axes, limits);
  const std::string& mapping = call.text(1);
  const bool is_affine = mapping == "ASYMMETRIC";
  expect(is_affine || mapping == "SYMMETRIC" || mapping == "SYMMETRIC_NO_CLIPPING_ERR", "unknown mapping type '{}'",
         mapping);
  const DType dtype = x.values.dtype();
  const double least_normal = dtype == DType::float16 ? 0x1p-14 : dtype == DType::float64 ? 0x1p-1022 : 0x1p-126;
  const Value raw = is_affine                ? range.affine_scale()
                    : mapping == "SYMMETRIC" ? range.symmetric_scale()
                                             : range.unclipped_scale();
  const Buffer scale = call.apply("aten::clamp_min", {raw, call.is_none(6) ? least_normal : call.real(6)});
  const Buffer zero_point =
      is_affine ? range.zero_point(scale)
                : filled(scale.sizes(), constant(dtype, std::trunc((limits.most + limits.least + 1) / 2)));
  const auto result = [&](const Buffer& values, DType wanted) {
    return converted(call.flag(9) ? reshape(values, x.counts) : values, wanted);
  };
  return Values{result(scale, call.dtype_or(7, dtype)),
                result(zero_point, call.dtype_or(8, is_affine ? DType::int32 : dtype))};
}

Value quantize_blocks(Call& call) {
  const Blocked x(call, 1);
  expect_float(x.values);
  const Limits limits = limits_at(call, 5, call.dtype(4));
  const Value inverse = call.invoke("aten::reciprocal", {x.for_each_block(call, 2)});
  Value steps = call.invoke("aten::round", {call.invoke("aten::mul", {x.values, inverse})});
  if (!call.is_none(3)) steps = call.invoke("aten::add", {steps, x.for_each_block(call, 3)});
  const Buffer clamped = call.apply("aten::clamp", {steps, limits.least, limits.most});
  return converted(reshape(clamped, call.tensor(0).sizes()), call.dtype(4));
}

Value dequantize_blocks(Call& call) {
  const Blocked x(call, 1);
  const DType dtype = call.dtype(7);
  expect(is_float(dtype), "cannot dequantize to {}", dtype);
  Value steps = converted(x.values, dtype);
  if (!call.is_none(3)) steps = call.invoke("aten::sub", {steps, converted(x.for_each_block(call, 3), dtype)});
  return converted(reshape(call.apply("aten::mul", {steps, x.for_each_block(call, 2)}), call.tensor(0).sizes()), dtype);
}

}  // namespace

void add_affine(Registry& ops) {
  constexpr std::string_view kPerTensor =
      "Tensor input, Tensor scale, Tensor zero_point, Tensor quant_min, Tensor quant_max, ScalarType dtype";
  constexpr std::string_view kPerChannel =
      "Tensor input, Tensor scales, Tensor? zero_points, int axis, int quant_min, int quant_max, ScalarType dtype";
  ops.add(message("quantized_decomposed::quantize_per_tensor({}) -> Tensor", kPerTensor),
          [](Call& call) { return quantize_plain(call, per_tensor(call, 1), per_tensor(call, 2), 3); });
  ops.add(
      message("quantized_decomposed::dequantize_per_tensor({}, *, ScalarType? out_dtype=None) -> Tensor", kPerTensor),
      [](Call& call) {
        const DType dtype = call.dtype_or(6, DType::float32);
        return dequantize_plain(call, converted(call.tensor(0), dtype), per_tensor(call, 1), per_tensor(call, 2),
                                dtype);
      });
  ops.add(message("quantized_decomposed::quantize_per_channel({}) -> Tensor", kPerChannel),
          [](Call& call) { return quantize_plain(call, per_channel(call, 1), per_channel(call, 2), 4); });
  ops.add(
      message("quantized_decomposed::dequantize_per_channel({}, *, ScalarType? out_dtype=None) -> Tensor", kPerChannel),
      [](Call& call) {
        return dequantize_plain(call, call.tensor(0), per_channel(call, 1), per_channel(call, 2),
                                call.dtype_or(7, DType::float32));
      });
  constexpr std::string_view kChoose =
      "(Tensor input, int quant_min, int quant_max, float eps, ScalarType dtype) -> (Tensor, Tensor)";
  ops.add(message("quantized_decomposed::choose_qparams{}", kChoose),
          [](Call& call) { return choose_for_tensor(call, false); });
  ops.add(message("quantized_decomposed::choose_qparams_symmetric{}", kChoose),
          [](Call& call) { return choose_for_tensor(call, true); });

  constexpr std::string_view kBlocks = "Tensor input, int[] block_size, Tensor scale, Tensor? zero_point";
  constexpr std::string_view kLimits = "Scalar? quant_min=None, Scalar? quant_max=None";
  ops.add(message("torchao::choose_qparams_affine(Tensor input, str mapping_type, int[] block_size, ScalarType "
                  "target_dtype, {}, "
                  "float? eps=None, ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, bool "
                  "keepdim=False) -> (Tensor, Tensor)",
                  kLimits),
          choose_for_blocks);
  ops.add(message("torchao::quantize_affine({}, ScalarType output_dtype, {}) -> Tensor", kBlocks, kLimits),
          quantize_blocks);
  ops.add(message("torchao::dequantize_affine({}, ScalarType input_dtype, {}, ScalarType output_dtype=6) -> Tensor",
                  kBlocks, kLimits),
          dequantize_blocks);
}

}  // namespace tenfuse::ops
