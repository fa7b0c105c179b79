#include "io/onnx/array.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/layout.h"
#include "core/scalar.h"
#include "graph/ir.h"
#include "graph/spelling.h"
#include "io/onnx/builder.h"

namespace tenfuse::io::onnx {

const Array::Data& Array::data() const {
  if (!data_) fail("a tensor is left out");
  return *data_;
}

int Array::axis(std::int64_t given) const { return axis_among(given, rank()); }

Array Array::as_fraction(Fraction fraction) const {
  Data noted = data();
  noted.fraction = std::move(fraction);
  Array same;
  same.data_ = std::make_shared<const Data>(std::move(noted));
  return same;
}

std::optional<Tensor> Array::values() const {
  if (const ir::Value* value = data().value)
    return value->constant() ? std::optional(*value->constant()->as<Tensor>()) : std::nullopt;
  if (!std::ranges::all_of(*elements(), &Size::is_constant)) return std::nullopt;
  Shape shape;
  for (const Size& size : sizes()) shape.push_back(size.constant());
  Tensor values = Tensor::empty(dtype(), shape);
  char* next = values.data_as<char>();
  for (const Size& element : *elements()) {
    store_scalar(dtype(), next, convert(DType::int64, dtype(), Scalar::of_integer(element.constant())));
    next += size_of(dtype());
  }
  return values;
}

std::optional<double> Array::number() const {
  const std::optional<Tensor> constant = numel() == 1 ? values() : std::nullopt;
  return constant ? std::optional(constant->at(0)) : std::nullopt;
}

bool Array::is_all(double number) const {
  const std::optional<Tensor> constant = values();
  for (std::int64_t k = 0; constant && k < constant->numel(); ++k) {
    if (constant->at(k) != number) return false;
  }
  return constant.has_value();
}

Array Array::like(const Array& model) const {
  if (const Size* size = std::get_if<Size>(&literal_)) return model.builder().scalar(model.dtype(), *size);
  const double* number = std::get_if<double>(&literal_);
  return number != nullptr ? model.builder().constant(Tensor::of(model.dtype(), {}, {*number})) : *this;
}

Argument::Argument(Array tensor) : form(ir::Constant()) {
  if (tensor) form = std::move(tensor);
}
Argument::Argument(Arrays tensors) : form(std::move(tensors)) {}
Argument::Argument(std::nullopt_t) : form(ir::Constant()) {}
Argument::Argument(bool flag) : form(ir::Constant{flag}) {}
Argument::Argument(int integer) : Argument(Size(integer)) {}
Argument::Argument(std::int64_t integer) : Argument(Size(integer)) {}
Argument::Argument(Size size) : form(ir::Constant{std::move(size)}) {}
Argument::Argument(const Sizes& sizes) : form(ir::Constant::of_ints(sizes)) {}
Argument::Argument(const Shape& sizes) : Argument(to_sizes(sizes)) {}
Argument::Argument(double number) : form(ir::Constant{number}) {}
Argument::Argument(const char* text) : Argument(std::string_view(text)) {}
Argument::Argument(std::string_view text) : form(ir::Constant{std::string(text)}) {}
Argument::Argument(DType dtype) : Argument(ir::code_of(dtype)) {}
Argument::Argument(ir::Value* number) : form(number) {}
Argument::Argument(const Argument&) = default;
Argument::~Argument() = default;

Array call(std::string_view kind, const Array& x, Arguments rest) {
  std::vector<Argument> arguments{x};
  for (const Argument& argument : rest) arguments.push_back(argument);
  return x.builder().op(kind, arguments);
}

int axis_among(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("the axis {} is out of range for {} dimensions", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void expect_rank(const Array& x, int rank, std::string_view what) {
  if (x.rank() != rank) fail("{} must be {}-d, not {}", what, rank, to_string(x.sizes()));
}

Shape axes_between(int first, int end) {
  Shape axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Sizes sizes_between(const Array& x, int first, int end) {
  if (first < 0 || first > end || end > x.rank()) fail("the sizes {} have too few dimensions", to_string(x.sizes()));
  return {x.sizes().begin() + first, x.sizes().begin() + end};
}

Sizes joined(Sizes front, const Sizes& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Sizes replaced(Sizes sizes, int axis, const Size& size) {
  sizes[axis_among(axis, static_cast<int>(sizes.size()))] = size;
  return sizes;
}

}  // namespace tenfuse::io::onnx
