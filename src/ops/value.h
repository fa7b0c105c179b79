#pragma once

// What an op takes and gives while a graph is compiled.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/spelling.h"
#include "tenfuse/expr.h"

namespace tenfuse::ops {

using ir::code_of;

struct BlockWeight;

struct TensorValue {
  Buffer buffer;
  std::optional<Quantization> quantization;
  /// A Python number held in a 0-d tensor: it promotes as a scalar.
  bool is_number = false;
  /// Set for a weight that `quantize` made. The layers that take it as it is run on its integers.
  std::shared_ptr<const BlockWeight> blocks;

  DType dtype() const { return buffer.dtype(); }
  const Sizes& sizes() const { return buffer.sizes(); }
  const Sizes& strides() const { return buffer.strides(); }
  int rank() const { return buffer.rank(); }
  TensorType type() const { return {dtype(), sizes(), strides(), quantization}; }
};

struct Value;
/// A list or a tuple.
using Values = std::vector<Value>;

/// None, a bool, an int, a float, a number that is known only at the call (a bool, int64 or float64 expression), a
/// string or device, a tensor, or a list. Dtypes, layouts and memory formats are ints, in TorchScript's codes.
struct Value {
  std::variant<std::monostate, bool, Size, double, Expr, std::string, TensorValue, Values> form;

  Value() = default;
  Value(bool flag) : form(flag) {}
  Value(int integer) : form(Size(integer)) {}
  Value(std::int64_t integer) : form(Size(integer)) {}
  Value(Size size) : form(std::move(size)) {}
  Value(double number) : form(number) {}
  Value(Expr number) : form(std::move(number)) {}
  Value(std::string text) : form(std::move(text)) {}
  Value(const char* text) : form(std::string(text)) {}
  Value(Buffer buffer) : form(TensorValue{std::move(buffer)}) {}
  Value(TensorValue tensor) : form(std::move(tensor)) {}
  Value(Values items) : form(std::move(items)) {}
  Value(const Sizes& sizes) : form(Values(sizes.begin(), sizes.end())) {}

  bool is_none() const { return form.index() == 0; }
  /// The value as a `Form`, or null.
  template <typename Form>
  const Form* as() const {
    return std::get_if<Form>(&form);
  }
};

/// A tensor of which only the type is known.
TensorValue placeholder(const TensorType& type, std::string name = "x");

/// A float64, a bool or an int64 of which only the dtype is known.
Value unknown_number(DType dtype);

/// A constant. A trace prints a Python number as a 0-d tensor: pass `is_number` to read it as one.
TensorValue constant_tensor(const Tensor& values, bool is_number = false);

/// The bool, int or float that a 0-d tensor holds, where that is known without any data.
std::optional<Value> known_number(const TensorValue& tensor);

/// `value` with placeholders for its tensors, except those with a `known_number`. Type inference keeps this, so that no
/// chain of definitions builds up.
Value abstract(const Value& value);

/// The type, for messages: "None", "int", "float32[2, n]", "[int, int]".
std::string describe(const Value& value);

}  // namespace tenfuse::ops
