// Quantized tensors, with eager's float arithmetic and rounding, and the decomposed ops on plain integers.

#include <cmath>

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

double least_of(DType dtype) { return *constant_of(lowest(dtype)); }
double most_of(DType dtype) { return *constant_of(~lowest(dtype)); }

DType quantized_dtype(const Call& call, int k) {
  for (const DType dtype : {DType::uint8, DType::int8, DType::int32}) {
    if (call.integer(k) == code_of(dtype, true)) return dtype;
  }
  refuse("the dtype must be quint8, qint8 or qint32, not the one with code {}", call.integer(k));
}

/// The scale is argument `k`, and the zero point the next.
Quantization quantization_at(const Call& call, int k, DType dtype) {
  const auto scale = constant_of(call.number(k, DType::float64));
  const auto zero_point = constant_of(call.number(k + 1, DType::int64));
  expect(scale && zero_point, "the scale and the zero point must be known when the graph is compiled");
  expect(*zero_point >= least_of(dtype) && *zero_point <= most_of(dtype), "the zero point {} does not fit {}",
         *zero_point, dtype);
  return {*scale, static_cast<std::int64_t>(*zero_point)};
}

Quantization quantization_of(const TensorValue& x) {
  expect(x.quantization.has_value(), "expected a quantized tensor, found {}", x.type().str());
  return *x.quantization;
}

Expr scale_of(const Quantization& quantization) { return constant(DType::float32, quantization.scale); }

/// Rounds a number of steps to even, moves it by the zero point, and saturates. NaN gives the largest value.
Expr saturated(const Expr& steps, std::int64_t zero_point, DType dtype) {
  const DType math = dtype == DType::int32 ? DType::float64 : DType::float32;
  return cast(dtype, max(min(cast(math, round(steps)) + zero_point, most_of(dtype)), least_of(dtype)));
}

Expr quantize(const Expr& real, const Quantization& quantization, DType dtype) {
  return saturated(real * (1 / scale_of(quantization)), quantization.zero_point, dtype);
}

Expr centred(const Expr& integer, const Quantization& quantization) {
  return cast(DType::int32, integer) - quantization.zero_point;
}

Expr dequantize(const Expr& integer, const Quantization& quantization) {
  return cast(DType::float32, centred(integer, quantization)) * scale_of(quantization);
}

Buffer dequantized(const TensorValue& x) {
  if (!x.quantization) return converted(x.buffer, DType::float32);
  return map("dequantize", [&](const Expr& integer) { return dequantize(integer, *x.quantization); }, x.buffer);
}

Value quantized(const Buffer& x, const Quantization& quantization, DType dtype) {
  const Sizes i = axes_for(x.sizes());
  return TensorValue{pointwise("quantize", i, quantize(element(x, i), quantization, dtype),
                               strides_in(suggested_format(x), x.sizes())),
                     quantization};
}

Value relu(const Value& given) {
  const TensorValue& x = *given.as<TensorValue>();
  const std::int64_t zero = quantization_of(x).zero_point;
  return TensorValue{map("relu", [zero](const Expr& integer) { return max(integer, zero); }, x.buffer), x.quantization};
}

/// An operand of a sum, as eager's vector loop dequantizes it. The form decides ties, which are common there.
Expr addend(const Expr& integer, const Quantization& quantization) {
  const Expr scale = scale_of(quantization);
  return fma(scale, cast(DType::float32, integer), scale * -quantization.zero_point);
}

Value binary(const Call& call, bool multiplies) {
  expect_same_dtype(call.tensor(0), call.tensor(1));
  const Quantization a = quantization_of(call.operand(0));
  const Quantization b = quantization_of(call.operand(1));
  const Elementwise x(call, {0, 1});
  const Quantization out = quantization_at(call, 2, x.dtype());
  const Expr multiplier = scale_of(a) * scale_of(b) * (1 / scale_of(out));
  const Expr value = multiplies ? saturated(cast(DType::float32, centred(x[0], a) * centred(x[1], b)) * multiplier,
                                            out.zero_point, x.dtype())
                                : quantize(addend(x[0], a) + addend(x[1], b), out, x.dtype());
  return TensorValue{x.result(value).as<TensorValue>()->buffer, out};
}

/// For an activation with a fixed range: `span` wide and centred on `centre`.
Value bounded(const Call& call, Expr (*function)(const Expr&), double span, double centre) {
  const TensorValue x = call.operand(0);
  const double levels = most_of(x.dtype()) - least_of(x.dtype()) + 1;
  const double zero_point = x.dtype() == DType::int32 ? 0 : least_of(x.dtype()) + levels * (0.5 - centre / span);
  return quantized(map(call.label(), function, dequantized(x)), {span / levels, static_cast<std::int64_t>(zero_point)},
                   x.dtype());
}

Value cat(const Call& call, const std::optional<Quantization>& wanted) {
  Values parts;
  for (const Value& part : call.list(0)) {
    quantization_of(*part.as<TensorValue>());
    expect_same_dtype(call.tensors(0).front(), part.as<TensorValue>()->buffer);
    parts.emplace_back(dequantized(*part.as<TensorValue>()));
  }
  const TensorValue& first = *call.list(0).front().as<TensorValue>();
  return quantized(call.apply("aten::cat", {parts, call[1]}), wanted.value_or(*first.quantization), first.dtype());
}

Value cat_with_scale(Call& call) {
  Quantization wanted = quantization_of(*call.list(0).front().as<TensorValue>());
  if (!call.is_none(2)) wanted.scale = call.real(2);
  if (!call.is_none(3)) wanted.zero_point = call.integer(3);
  return cat(call, wanted);
}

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

void add_decomposed(Registry& ops) {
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
}

}  // namespace

void add_quantized(Registry& ops) {
  ops.add("aten::quantize_per_tensor(Tensor self, Tensor scale, Tensor zero_point, ScalarType dtype) -> Tensor",
          [](Call& call) {
            const Buffer x = call.tensor(0);
            expect(x.dtype() == DType::float32, "expected a float32 tensor, found {}", x.dtype());
            const DType dtype = quantized_dtype(call, 3);
            return quantized(x, quantization_at(call, 1, dtype), dtype);
          });
  ops.add("aten::_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor",
          [](Call& call) -> Value {
            const Buffer x = call.tensor(0);
            const DType dtype = x.dtype();
            expect(dtype == DType::uint8 || dtype == DType::int8 || dtype == DType::int32,
                   "expected uint8, int8 or int32, found {}", dtype);
            return TensorValue{in_format_of(x, x), quantization_at(call, 1, dtype)};
          });
  for (const Kind kind : {Kind::quantized, Kind::elementwise}) {
    ops.add("aten::dequantize(Tensor self) -> Tensor", kind, [](Call& call) -> Value {
      const Buffer real = dequantized(call.operand(0));
      return call.operand(0).quantization ? in_format_of(call.tensor(0), real) : real;
    });
  }
  ops.add("aten::int_repr(Tensor self) -> Tensor", Kind::quantized, [](Call& call) -> Value { return call.tensor(0); });
  ops.add("aten::q_scale(Tensor self) -> float", Kind::quantized,
          [](Call& call) -> Value { return quantization_of(call.operand(0)).scale; });
  ops.add("aten::q_zero_point(Tensor self) -> int", Kind::quantized,
          [](Call& call) -> Value { return quantization_of(call.operand(0)).zero_point; });
  ops.add("aten::relu(Tensor self) -> Tensor", Kind::quantized, [](Call& call) { return relu(call[0]); });
  ops.add("aten::sigmoid(Tensor self) -> Tensor", Kind::quantized,
          [](Call& call) { return bounded(call, sigmoid, 1, 0.5); });
  ops.add("aten::tanh(Tensor self) -> Tensor", Kind::quantized, [](Call& call) { return bounded(call, tanh, 2, 0); });
  ops.add("aten::cat(Tensor[] tensors, int dim=0) -> Tensor", Kind::quantized,
          [](Call& call) { return cat(call, std::nullopt); });

  constexpr std::string_view kBinary = "(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor";
  ops.add(message("quantized::add{}", kBinary), Kind::quantized, [](Call& call) { return binary(call, false); });
  ops.add(message("quantized::add_relu{}", kBinary), Kind::quantized,
          [](Call& call) { return relu(binary(call, false)); });
  ops.add(message("quantized::mul{}", kBinary), Kind::quantized, [](Call& call) { return binary(call, true); });
  ops.add(message("quantized::mul_relu{}", kBinary), Kind::quantized,
          [](Call& call) { return relu(binary(call, true)); });
  constexpr std::string_view kCat = "(Tensor[] qx, int dim, float? scale, int? zero_point) -> Tensor";
  ops.add(message("quantized::cat{}", kCat), Kind::quantized, cat_with_scale);
  ops.add(message("quantized::cat_relu{}", kCat), Kind::quantized,
          [](Call& call) { return relu(cat_with_scale(call)); });
  add_decomposed(ops);
}

}  // namespace tenfuse::ops
