// The meaning of each scalar operation, shared by constant folding and the interpreter.

#include <cmath>
#include <utility>

#include "core/fail.h"
#include "loops/dot.h"

namespace tenfuse {
namespace {

Scalar boxed(float value) { return Scalar::of_float(value); }
Scalar boxed(double value) { return Scalar::of_double(value); }
Scalar boxed(bool value) { return Scalar::of_integer(value ? 1 : 0); }

template <typename Real>
Scalar apply_real(Op op, Real a, Real b, Real c) {
  switch (op) {
    case Op::add: return boxed(a + b);
    case Op::sub: return boxed(a - b);
    case Op::mul: return boxed(a * b);
    case Op::div: return boxed(a / b);
    case Op::fma: return boxed(std::fma(a, b, c));
    case Op::neg: return boxed(-a);
    case Op::abs: return boxed(std::fabs(a));
    case Op::sqrt: return boxed(std::sqrt(a));
    case Op::floor: return boxed(std::floor(a));
    case Op::ceil: return boxed(std::ceil(a));
    case Op::trunc: return boxed(std::trunc(a));
    case Op::round: return boxed(std::nearbyint(a));
    case Op::min: return boxed(a < b ? a : b);
    case Op::max: return boxed(a > b ? a : b);
    case Op::lt: return boxed(a < b);
    case Op::le: return boxed(a <= b);
    case Op::eq: return boxed(a == b);
    case Op::ne: return boxed(a != b);
    default: internal_error("not an operation on floats");
  }
}

/// The result before it wraps to its dtype. Unsigned arithmetic wraps with no undefined behaviour.
std::uint64_t apply_integer(Op op, DType dtype, Scalar x, Scalar y, Scalar z) {
  const std::int64_t a = x.as_integer();
  const std::int64_t b = y.as_integer();
  const bool shifts_out = std::cmp_greater_equal(y.bits, 8 * size_of(dtype));
  switch (op) {
    case Op::add: return x.bits + y.bits;
    case Op::sub: return x.bits - y.bits;
    case Op::mul: return x.bits * y.bits;
    case Op::fma: return x.bits * y.bits + z.bits;
    case Op::div: return b == 0 || b == -1 ? x.bits * y.bits : a / b;
    case Op::rem: return b == 0 ? a : b == -1 ? 0 : a % b;
    case Op::neg: return 0 - x.bits;
    case Op::abs: return a < 0 ? 0 - x.bits : x.bits;
    case Op::min: return a < b ? a : b;
    case Op::max: return a > b ? a : b;
    case Op::bit_and: return x.bits & y.bits;
    case Op::bit_or: return x.bits | y.bits;
    case Op::bit_xor: return x.bits ^ y.bits;
    case Op::bit_not: return dtype == DType::boolean ? x.bits ^ 1U : ~x.bits;
    case Op::shl: return shifts_out ? 0 : x.bits << y.bits;
    case Op::shr: return a >> (shifts_out ? 63 : b);
    case Op::lt: return a < b ? 1 : 0;
    case Op::le: return a <= b ? 1 : 0;
    case Op::eq: return a == b ? 1 : 0;
    case Op::ne: return a != b ? 1 : 0;
    default: internal_error("not an operation on integers");
  }
}

}  // namespace

Scalar apply(Op op, DType dtype, DType operand_dtype, Scalar a, Scalar b, Scalar c) {
  if (op == Op::select) return a.bits != 0 ? b : c;
  if (op == Op::cast) return convert(operand_dtype, dtype, a);
  if (is_dot(op)) return convert(DType::int64, dtype, {apply_dot(op, a.bits, b.bits, c.bits)});
  if (op == Op::bitcast) {
    std::uint64_t memory = 0;
    store_scalar(operand_dtype, &memory, a);
    return load_scalar(dtype, &memory);
  }
  if (operand_dtype == DType::float32) return apply_real(op, a.as_float(), b.as_float(), c.as_float());
  if (operand_dtype == DType::float64) return apply_real(op, a.as_double(), b.as_double(), c.as_double());
  return convert(DType::int64, dtype, {apply_integer(op, operand_dtype, a, b, c)});
}

}  // namespace tenfuse
