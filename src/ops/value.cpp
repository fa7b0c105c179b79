#include "ops/value.h"

#include <array>

#include "ops/build.h"

namespace tenfuse::ops {
namespace {

constexpr std::size_t kMostItemsDescribed = 8;

/// Such as `n / 2`, which a later op may round to a size again.
bool is_short_formula(const Expr& number) {
  int nodes_left = 16;
  for_each_expr(number, [&](const Expr& x) { nodes_left = x->op == Op::load ? -1 : nodes_left - 1; });
  return nodes_left >= 0;
}

}  // namespace

TensorValue placeholder(const TensorType& type, std::string name) {
  return {Buffer(std::move(name), type.dtype, type.sizes, type.strides), type.quantization};
}

Value unknown_number(DType dtype) { return Buffer("number", dtype, {}).at({}); }

TensorValue constant_tensor(const Tensor& values, bool is_number) {
  if (!values.sizes().empty()) return {Buffer("constant", values), values.quantization()};
  const Expr value = make_constant(values.dtype(), load_scalar(values.dtype(), values.data()));
  return {scalar_buffer(value), values.quantization(), is_number};
}

std::optional<Value> known_number(const TensorValue& tensor) {
  const Expr value = known_element(tensor.buffer);
  if (!value.defined() || tensor.quantization) return std::nullopt;
  return number_value(value);
}

Value abstract(const Value& value) {
  if (const auto* tensor = value.as<TensorValue>()) {
    if (!tensor->buffer->definition || known_element(tensor->buffer).defined()) return value;
    TensorValue plain = placeholder(tensor->type());
    plain.is_number = tensor->is_number;
    return plain;
  }
  if (const auto* number = value.as<Expr>()) return is_short_formula(*number) ? value : unknown_number(number->dtype());
  const auto* items = value.as<Values>();
  if (!items) return value;
  Values plain;
  for (const Value& item : *items) plain.push_back(abstract(item));
  return plain;
}

std::string describe(const Value& value) {
  if (const auto* tensor = value.as<TensorValue>()) return tensor->type().str();
  if (const auto* items = value.as<Values>()) {
    std::string text;
    for (std::size_t k = 0; k < items->size() && k <= kMostItemsDescribed; ++k) {
      text += (k == 0 ? "" : ", ") + (k == kMostItemsDescribed ? "..." : describe((*items)[k]));
    }
    return "[" + text + "]";
  }
  if (value.is_none()) return "None";
  if (value.as<std::string>()) return "str";
  const DType dtype = number_expr(value).dtype();
  if (dtype == DType::boolean) return "bool";
  return is_float(dtype) ? "float" : "int";
}

DType dtype_of_code(std::int64_t code) {
  for (int k = 0; k <= static_cast<int>(DType::float64); ++k) {
    if (code_of(static_cast<DType>(k)) == code) return static_cast<DType>(k);
  }
  refuse("the dtype with code {} is not supported", code);
}

Expr number_expr(const Value& number) {
  if (const auto* flag = number.as<bool>()) return make_constant(DType::boolean, Scalar::of_integer(*flag ? 1 : 0));
  if (const auto* size = number.as<Size>()) return Expr(*size);
  if (const auto* real = number.as<double>()) return make_constant(DType::float64, Scalar::of_double(*real));
  if (const auto* expr = number.as<Expr>()) return *expr;
  refuse("expected a number, found {}", describe(number));
}

Value number_value(const Expr& number) {
  const DType dtype = number.dtype();
  const auto known = constant_of(number);
  if (dtype == DType::boolean) return known ? Value(*known != 0) : Value(number);
  if (is_float(dtype)) return known ? Value(*known) : Value(cast(DType::float64, number));
  const Expr wide = cast(DType::int64, number);
  const auto size = size_in(wide);
  return size ? Value(*size) : Value(wide);
}

}  // namespace tenfuse::ops
