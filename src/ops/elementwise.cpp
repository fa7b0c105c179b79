#include "ops/elementwise.h"

#include <algorithm>
#include <array>

#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

int category(DType dtype) {
  if (is_float(dtype)) return 2;
  return is_integer(dtype) ? 1 : 0;
}

bool accepts(Takes takes, DType dtype) {
  switch (takes) {
    case Takes::numbers: return dtype != DType::boolean;
    case Takes::floats: return is_float(dtype);
    case Takes::bits: return !is_float(dtype);
    case Takes::integers: return is_integer(dtype);
    default: return true;
  }
}

std::vector<TensorValue> operands_at(const Call& call, std::initializer_list<int> positions) {
  std::vector<TensorValue> operands;
  operands.reserve(positions.size());
  for (const int position : positions) operands.push_back(call.operand(position));
  return operands;
}

/// A trace does its size arithmetic on 0-d tensors; the result must stay a size.
std::optional<Size> folded_size(const Expr& x) {
  if (auto size = size_in(x)) return size;
  if (x.dtype() != DType::int64 || x->operands.empty() || x->operands.size() > 2) return std::nullopt;
  const auto a = folded_size(x->operands.front());
  const auto b = a && x->operands.size() == 2 ? folded_size(x->operands.back()) : a;
  if (!b) return std::nullopt;
  switch (x->op) {
    case Op::add: return *a + *b;
    case Op::sub: return *a - *b;
    case Op::mul: return *a * *b;
    case Op::neg: return -*a;
    case Op::min: return min(*a, *b);
    case Op::max: return max(*a, *b);
    default: return std::nullopt;
  }
}

Value finish(const Elementwise& x, const Expr& value) {
  return value.dtype() == DType::boolean ? x.result_as_is(value) : x.result(value);
}

/// Whether a remainder with the dividend's sign must move to the divisor's.
Expr signs_differ(const Expr& remainder, const Expr& divisor) {
  return ne(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

}  // namespace

DType result_dtype(const Call& call, std::span<const TensorValue> operands) {
  // Tensors with dimensions, 0-d tensors, numbers.
  std::array<std::optional<DType>, 3> ranks;
  for (const TensorValue& x : operands) {
    auto& slot = ranks[(x.rank() == 0 ? 1 : 0) + (x.is_number ? 1 : 0)];
    slot = slot ? promote(*slot, x.dtype()) : x.dtype();
  }
  std::optional<DType> result;
  for (const auto& dtype : ranks) {
    if (!dtype || (result && category(*dtype) <= category(*result))) continue;
    result = &dtype == &ranks.back() && is_float(*dtype) ? call.default_float() : *dtype;
  }
  return *result;
}

bool can_cast(DType from, DType to) { return category(from) <= category(to); }

Elementwise::Elementwise(const Call& call, std::initializer_list<int> positions, Takes takes, int unpromoted)
    : Elementwise(call, operands_at(call, positions), takes, unpromoted) {}

Elementwise::Elementwise(const Call& call, std::vector<TensorValue> operands, Takes takes, int unpromoted)
    : call_(&call),
      operands_(std::move(operands)),
      dtype_(result_dtype(call, std::span(operands_).subspan(unpromoted))) {
  if (takes == Takes::as_float) dtype_ = call.as_float(dtype_);
  expect(accepts(takes, dtype_), "{} tensors are not supported", dtype_);
  Sizes sizes;
  std::vector<Buffer> buffers;
  for (const TensorValue& x : operands_) {
    sizes = broadcast(call, sizes, x.sizes());
    buffers.push_back(x.buffer);
  }
  strides_ = elementwise_strides(sizes, buffers);
  axes_ = axes_for(sizes);
}

Expr Elementwise::unrounded(int k) const {
  return is_narrow_float(dtype_) && operands_[k].rank() == 0 ? cast(math(), raw(k)) : (*this)[k];
}

Value Elementwise::result_as_is(const Expr& value) const {
  const bool of_sizes = axes_.empty() && std::ranges::all_of(operands_, [](const TensorValue& x) {
                          return known_element(x.buffer).defined();
                        });
  const auto size = of_sizes ? folded_size(value) : std::nullopt;
  return pointwise(call_->label(), axes_, size ? Expr(*size) : value, strides_);
}

void add_unary(Registry& ops, std::string_view name, Takes takes, Expr (*formula)(const Expr&)) {
  ops.add_closure(std::string(name) + "(Tensor self) -> Tensor", Kind::elementwise, [takes, formula](Call& call) {
    const Elementwise x(call, {0}, takes);
    return finish(x, formula(x[0]));
  });
}

void add_binary(Registry& ops, std::string_view name, Takes takes, Expr (*formula)(const Expr&, const Expr&)) {
  ops.add_closure(std::string(name) + "(Tensor self, Tensor other) -> Tensor", Kind::elementwise,
                  [takes, formula](Call& call) {
                    const Elementwise x(call, {0, 1}, takes);
                    return finish(x, formula(x[0], x[1]));
                  });
}

Expr floor_quotient(const Expr& a, const Expr& b) {
  if (!is_float(a.dtype())) {
    const auto divisor = size_in(b);
    if (const auto size = size_in(a); size && divisor && provably_lt(0, *divisor)) return Expr(*size / *divisor);
    return a / b - cast(a.dtype(), signs_differ(a % b, b));
  }
  // Dividing what is left after the exact remainder avoids a quotient that rounds up to a whole number.
  const Expr remainder = fmod(a, b);
  const Expr near = (a - remainder) / b - cast(a.dtype(), signs_differ(remainder, b));
  const Expr whole = floor(near) + cast(a.dtype(), near - floor(near) > 0.5);
  return select(eq(b, 0), a / b, select(eq(near, 0), copysign(constant(a.dtype(), 0), a / b), whole));
}

Expr floor_remainder(const Expr& a, const Expr& b) {
  const auto divisor = size_in(b);
  if (const auto size = size_in(a); size && divisor && provably_lt(0, *divisor)) return Expr(*size % *divisor);
  const Expr remainder = is_float(a.dtype()) ? fmod(a, b) : a % b;
  return select(signs_differ(remainder, b), remainder + b, remainder);
}

Expr log_sigmoid(const Expr& x) { return minimum(0, x) - log1p(exp(-abs(x))); }

Expr clamp(const Expr& x, const Expr& low, const Expr& high) {
  const Expr raised = low.defined() ? maximum(low, x) : x;
  return high.defined() ? minimum(high, raised) : raised;
}

}  // namespace tenfuse::ops
