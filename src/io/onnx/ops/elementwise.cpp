// Arithmetic, logic, math functions, activations and casts.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

using Binary = Array (*)(const Array&, const Array&);

Array combine_all(const Arrays& operands, Binary combine) {
  if (operands.empty()) fail("there are no inputs");
  Array result = operands[0];
  for (std::size_t k = 1; k < operands.size(); ++k) result = combine(result, operands[k]);
  return result;
}

Results power(Node& n) {
  const Array x = n[0];
  const Array exponent = n[1];
  if (is_float(x.dtype()) && is_float(exponent.dtype()) && size_of(exponent.dtype()) <= size_of(x.dtype()))
    return elementwise("aten::pow", x, cast(exponent, x.dtype()));
  const DType common = is_float(x.dtype()) && exponent.number()            ? promote(x.dtype(), DType::float32)
                       : is_float(x.dtype()) || is_float(exponent.dtype()) ? DType::float64
                                                                           : DType::int64;
  return cast(elementwise("aten::pow", cast(x, common), cast(exponent, common)), x.dtype());
}

Results modulo(Node& n) {
  if (n.flag("fmod")) return elementwise("aten::fmod", n[0], n[1]);
  const Array rest = n[0] % n[1];
  // A zero has the divisor's sign too.
  return is_float(rest.dtype()) ? elementwise("aten::copysign", rest, n[1]) : rest;
}

Results clip(Node& n) {
  if (n.opset() >= 11) return clamp(n[0], n.optional(1), n.optional(2));
  const auto bound = [&](std::string_view name) { return n.has(name) ? Array(n.real(name)) : Array(); };
  return clamp(n[0], bound("min"), bound("max"));
}

Results is_infinite(Node& n) {
  const Array x = n[0];
  const Array below = call("aten::isneginf", x) & Array(n.flag("detect_negative", true) ? 1 : 0);
  return below | (call("aten::isposinf", x) & Array(n.flag("detect_positive", true) ? 1 : 0));
}

Results shrink(Node& n) {
  const Array x = is_float(n[0].dtype()) ? n[0] : cast(n[0], DType::float64);
  const double bias = n.real("bias", 0);
  const double limit = n.real("lambd", 0.5);
  return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), n[0].dtype());
}

Results dropout(Node& n) {
  n.ignore({"seed", "ratio"});
  const Array ratio = n.optional(1);
  const bool is_training = n.optional(2) && n.constant_integer(2) != 0;
  if (!is_training)
    return Arrays{n[0], n.builder().full(n[0].sizes(), 1, n.opset() < 10 ? n[0].dtype() : DType::boolean)};
  const Array rate = cast((ratio ? ratio : Array(0.5)).like(n[0]), DType::float32);
  const Array kept = n.builder().draw("random::rand", {n[0].sizes(), DType::float32}) >= rate;
  return Arrays{n[0] * cast(cast(kept, DType::float32) / (1 - rate), n[0].dtype()), kept};
}

Results convert_to(Node& n, DType dtype) {
  // They are for the 8-bit floats.
  n.ignore({"saturate", "round_mode"});
  return cast(n[0], dtype);
}

/// ATen would make floats of integers.
Array of_floats(std::string_view kind, const Array& x) { return cast(call(kind, x), x.dtype()); }

void add_operators(Meanings& ops) {
  ops.add("Add", [](Node& n) { return n[0] + n[1]; });
  ops.add("Sub", [](Node& n) { return n[0] - n[1]; });
  ops.add("Mul", [](Node& n) { return n[0] * n[1]; });
  ops.add("Div", [](Node& n) { return n[0] / n[1]; });
  ops.add("Less", [](Node& n) { return n[0] < n[1]; });
  ops.add("LessOrEqual", [](Node& n) { return n[0] <= n[1]; });
  ops.add("Greater", [](Node& n) { return n[0] > n[1]; });
  ops.add("GreaterOrEqual", [](Node& n) { return n[0] >= n[1]; });
  ops.add("And", [](Node& n) { return n[0] & n[1]; });
  ops.add("Or", [](Node& n) { return n[0] | n[1]; });
  ops.add("Equal", [](Node& n) { return equal(n[0], n[1]); });
  const std::pair<const char*, const char*> kBits[] = {{"Xor", "aten::logical_xor"},
                                                       {"BitwiseAnd", "aten::bitwise_and"},
                                                       {"BitwiseOr", "aten::bitwise_or"},
                                                       {"BitwiseXor", "aten::bitwise_xor"}};
  for (const auto& entry : kBits)
    ops.add(entry.first, [kind = entry.second](Node& n) { return elementwise(kind, n[0], n[1]); });
  ops.add("BitShift", [](Node& n) {
    const bool is_left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
    return elementwise(is_left ? "aten::bitwise_left_shift" : "aten::bitwise_right_shift", n[0], n[1]);
  });
  ops.add("Pow", power);
  ops.add("Mod", modulo);
  ops.add("Neg", [](Node& n) { return -n[0]; });
  ops.add("Not", [](Node& n) { return ~n[0]; });
  ops.add("Where", [](Node& n) { return where(n[0], n[1], n[2]); });
  ops.add("Clip", clip);
  ops.add("Sum", [](Node& n) { return combine_all(n.inputs(), operator+); });
  ops.add("Mean", [](Node& n) { return combine_all(n.inputs(), operator+) / n.inputs().size(); });
  ops.add("Min", [](Node& n) { return combine_all(n.inputs(), minimum); });
  ops.add("Max", [](Node& n) { return combine_all(n.inputs(), maximum); });
}

void add_functions(Meanings& ops) {
  const std::pair<const char*, const char*> kSame[] = {
      {"Abs", "abs"},     {"Acos", "acos"},
      {"Acosh", "acosh"}, {"Asin", "asin"},
      {"Asinh", "asinh"}, {"Atan", "atan"},
      {"Atanh", "atanh"}, {"BitwiseNot", "bitwise_not"},
      {"Cos", "cos"},     {"Cosh", "cosh"},
      {"Erf", "erf"},     {"Exp", "exp"},
      {"Expm1", "expm1"}, {"HardSwish", "hardswish"},
      {"Log", "log"},     {"Log1p", "log1p"},
      {"Mish", "mish"},   {"Reciprocal", "reciprocal"},
      {"Relu", "relu"},   {"Sigmoid", "sigmoid"},
      {"Sin", "sin"},     {"Sinh", "sinh"},
      {"Sqrt", "sqrt"},   {"Tan", "tan"},
      {"Tanh", "tanh"},
  };
  for (const auto& [name, own] : kSame)
    ops.add(name, [kind = fmt::format("aten::{}", own)](Node& n) { return of_floats(kind, n[0]); });
  ops.add("Floor", [](Node& n) { return floor(n[0]); });
  ops.add("Ceil", [](Node& n) { return ceil(n[0]); });
  ops.add("Round", [](Node& n) { return call("aten::round", n[0]); });
  ops.add("Sign", [](Node& n) { return where(call("aten::isnan", n[0]), n[0], call("aten::sign", n[0])); });
  ops.add("IsNaN", [](Node& n) { return call("aten::isnan", n[0]); });
  ops.add("IsInf", is_infinite);
}

void add_activations(Meanings& ops) {
  const auto gelu = [](Node& n, const Array& x) {
    return call("aten::gelu", x, {n.choice("approximate", {"none", "tanh"})});
  };
  ops.add("Gelu", [=](Node& n) { return gelu(n, n[0]); });
  ops.add("GeGLU", [=](Node& n) { return cast(gelu(n, widened(n[0])) * widened(n[1]), n[0].dtype()); });
  ops.add("Swish", [](Node& n) { return swish(n[0], n.real("alpha", 1)); });
  ops.add("SwiGLU", [](Node& n) { return swish(n[0], n.real("alpha", 1)) * n[1]; });
  ops.add("LeakyRelu", [](Node& n) { return call("aten::leaky_relu", n[0], {n.real("alpha", 0.01F)}); });
  ops.add("PRelu", [](Node& n) { return where(n[0] < 0, n[0] * n[1], n[0]); });
  ops.add("Elu", [](Node& n) { return call("aten::elu", n[0], {n.real("alpha", 1)}); });
  ops.add("Celu", [](Node& n) { return call("aten::celu", n[0], {n.real("alpha", 1)}); });
  ops.add("Selu",
          [](Node& n) { return call("aten::elu", n[0], {n.real("alpha", 1.6732632F), n.real("gamma", 1.050701F)}); });
  ops.add("ThresholdedRelu", [](Node& n) { return where(n[0] > n.real("alpha", 1), n[0], 0); });
  ops.add("HardSigmoid", [](Node& n) {
    return cast(clamp(widened(n[0]) * n.real("alpha", 0.2F) + n.real("beta", 0.5), 0, 1), n[0].dtype());
  });
  // From the threshold on, the result is x to the last bit.
  ops.add("Softplus",
          [](Node& n) { return call("aten::softplus", n[0], {1, n[0].dtype() == DType::float64 ? 40 : 20}); });
  ops.add("Softsign", [](Node& n) { return n[0] / (1 + call("aten::abs", n[0])); });
  ops.add("Shrink", shrink);
  ops.add("Dropout", dropout);
}

}  // namespace

Array swish(const Array& x, double alpha) {
  if (alpha == 1) return call("aten::silu", x);
  return cast(widened(x) * call("aten::sigmoid", widened(x) * alpha), x.dtype());
}

void add_elementwise(Meanings& ops) {
  add_operators(ops);
  add_functions(ops);
  add_activations(ops);
  ops.add("Identity", [](Node& n) { return n[0]; });
  ops.add("Cast", [](Node& n) { return convert_to(n, n.dtype("to")); });
  ops.add("CastLike", [](Node& n) { return convert_to(n, n[1].dtype()); });
  ops.add("BitCast", [](Node& n) { return call("aten::view", n[0], {n.dtype("to")}); });
  // An optional that gets this far is a tensor, or left out.
  ops.add("OptionalGetElement", [](Node& n) { return n[0]; });
  ops.add("OptionalHasElement", [](Node& n) { return n.builder().scalar(DType::boolean, n.optional(0) ? 1 : 0); });
}

}  // namespace tenfuse::io::onnx
