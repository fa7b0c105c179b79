// Quantized tensors, with eager's float arithmetic and rounding.

#include <algorithm>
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

/// What a `_prepack` op gives: its own arguments, with `scales` first. That one is ours: it has a further scale for
/// each output channel, since our quantized tensors have only one.
Value prepack(Call& call) {
  Values packed = call.arguments();
  std::rotate(packed.begin(), packed.end() - 1, packed.end());
  return packed;
}

/// The int32 sums of a packed layer, which has the arguments of a convolution from `window` on.
Buffer sums_of_layer(const Call& call, const TensorValue& x, const TensorValue& weight, const Values& window) {
  const bool is_linear = window.empty();
  const auto* groups = is_linear ? nullptr : window.back().as<Size>();
  if (quantization_of(weight).zero_point == 0 && (is_linear || (groups && is_one(*groups)))) {
    const Value words = call.invoke("tenfuse::to_words", {weight.buffer});
    const Value zero_point = scalar_buffer(cast(DType::int32, quantization_of(x).zero_point));
    return is_linear ? call.apply("tenfuse::integer_linear", {x.buffer, words, zero_point})
                     : call.apply("tenfuse::integer_convolution",
                                  {x.buffer, words, zero_point, window[0], window[1], window[2]});
  }
  const auto steps = [](const TensorValue& given) {
    return map("centred", [&](const Expr& integer) { return centred(integer, *given.quantization); }, given.buffer);
  };
  if (is_linear) return call.apply("aten::linear", {steps(x), steps(weight)});
  return call.apply("aten::convolution",
                    {steps(x), steps(weight), {}, window[0], window[1], window[2], false, Sizes{0}, window[3]});
}

/// A linear layer, or a convolution over so many axes, requantized as FBGEMM does it.
Value packed_layer(const Call& call, int axes) {
  const TensorValue x = call.operand(0);
  const auto* packed = call[1].as<Values>();
  const auto is_tensor = [&](int k, bool may_lack) {
    return (*packed)[k].as<TensorValue>() || (may_lack && (*packed)[k].is_none());
  };
  expect(packed && packed->size() == (axes == 0 ? 3U : 7U) && is_tensor(0, true) && is_tensor(1, false) &&
             is_tensor(2, true),
         "the weight must be the result of this op's prepack");
  TensorValue weight = *(*packed)[1].as<TensorValue>();
  Values window(packed->begin() + 3, packed->end());
  // PyTorch packs a convolution over one axis as one over two.
  if (axes == 1 && weight.rank() == 4 && is_one(weight.sizes()[2])) {
    weight.buffer = select(weight.buffer, 2, 0);
    for (Value& each : window) {
      if (const auto* both = each.as<Values>(); both && !both->empty()) each = Values{both->back()};
    }
  }
  expect_rank(weight.buffer, axes + 2, "the weight");
  expect(axes == 0 || x.rank() == axes + 2, "an input of sizes {} does not fit a weight of sizes {}", x.sizes(),
         weight.sizes());
  expect(size_of(x.dtype()) == 1 && weight.dtype() == DType::int8, "expected quint8 or qint8, and a weight of qint8");
  const Quantization in = quantization_of(x);
  const Quantization out = quantization_at(call, 2, x.dtype());
  const Buffer sums = sums_of_layer(call, x, weight, window);

  const Sizes i = axes_for(sums.sizes());
  const auto of_channel = [&](int k, double otherwise) {
    const auto* given = (*packed)[k].as<TensorValue>();
    if (given == nullptr) return constant(DType::float32, otherwise);
    call.require_sizes(given->buffer, {weight.sizes()[0]}, "the bias and the scales");
    return cast(DType::float32, given->buffer(axes == 0 ? i.back() : i[1]));
  };
  const Expr scale = scale_of(in) * (scale_of(quantization_of(weight)) * of_channel(0, 1));
  const Expr steps = (cast(DType::float32, sums.at(i)) + of_channel(2, 0) / scale) * (scale / scale_of(out));
  const Sizes strides = axes == 2 ? strides_in(MemoryFormat::channels_last, sums.sizes()) : Sizes();
  return TensorValue{pointwise(call.label(), i, saturated(steps, out.zero_point, x.dtype()), strides), out};
}

void add_packed_layer(Registry& ops, int axes, const char* prepack_name, const char* name, const char* name_with_relu) {
  const char* window = axes == 0 ? "" : "int[] stride, int[] padding, int[] dilation, int groups, ";
  ops.add(message("{}(Tensor weight, Tensor? bias=None, {}Tensor? scales=None) -> Any", prepack_name, window),
          Kind::quantized, prepack);
  constexpr const char* kSchema =
      "{}(Tensor qx, Any packed_weight, float output_scale, int output_zero_point) -> Tensor";
  ops.add_closure(message(kSchema, name), Kind::quantized, [axes](Call& call) { return packed_layer(call, axes); });
  ops.add_closure(message(kSchema, name_with_relu), Kind::quantized,
                  [axes](Call& call) { return relu(packed_layer(call, axes)); });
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
  add_packed_layer(ops, 0, "quantized::linear_prepack", "quantized::linear", "quantized::linear_relu");
  add_packed_layer(ops, 1, "quantized::conv1d_prepack", "quantized::conv1d", "quantized::conv1d_relu");
  add_packed_layer(ops, 2, "quantized::conv2d_prepack", "quantized::conv2d", "quantized::conv2d_relu");
}

}  // namespace tenfuse::ops
