// TorchScript's ops on ints, floats and bools, and Python's where it has none. Ints stay sizes, and constants fold.

#include <algorithm>
#include <cmath>

#include "graph/limits.h"
#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

Expr real(const Value& number) { return cast(DType::float64, number_expr(number)); }

/// Two numbers as int64, or as float64 if either is a float.
std::pair<Expr, Expr> unified(const Value& a, const Value& b) {
  const DType dtype = promote(promote(number_expr(a).dtype(), number_expr(b).dtype()), DType::int64);
  return {cast(dtype, number_expr(a)), cast(dtype, number_expr(b))};
}

struct Arithmetic {
  std::string_view name;
  Size (*on_sizes)(const Size&, const Size&);
  Expr (*on_numbers)(const Expr&, const Expr&);

  Value operator()(const Value& a, const Value& b) const {
    if (a.as<Size>() && b.as<Size>()) return on_sizes(*a.as<Size>(), *b.as<Size>());
    const auto [x, y] = unified(a, b);
    return number_value(on_numbers(x, y));
  }
};

constexpr Arithmetic kAdd = {"aten::add", operator+, operator+ };
constexpr Arithmetic kMin = {"prim::min", min, min};
constexpr Arithmetic kMax = {"prim::max", max, max};
constexpr Arithmetic kArithmetic[] = {kAdd, {"aten::sub", operator-, operator- },
                                             {
                                                 "aten::mul",
                                                 operator*,
                                                 operator* },
                                                 kMin,
                                                 kMax,
                                            };

Value fold_list(const Call& call, const Arithmetic& op, std::optional<Value> result) {
  for (const Value& item : call.list(0)) result = result ? op(*result, item) : item;
  expect(result.has_value(), "the list is empty");
  return *result;
}

/// 1 where `size` is positive, and else 0.
Size is_positive(const Size& size) { return min(max(size, 0), 1); }

/// Python's `a // b`, for a divisor of either sign.
Size signed_quotient(const Call& call, const Size& a, const Size& b) {
  call.require_le(1, gap_between(b, 0), "the divisor {} must not be 0", b);
  if (provably_le(0, b)) return a / b;
  if (provably_le(b, 0)) return -a / -b;
  return a * (is_positive(b) * 2 - 1) / gap_between(b, 0);
}

Value floor_division(const Call& call, bool wants_remainder) {
  auto [a, b] = unified(call[0], call[1]);
  expect(constant_of(b) != 0.0, "division by zero");
  const auto divisor = size_in(b);
  if (const auto size = size_in(a); size && divisor) {
    const Size quotient = signed_quotient(call, *size, *divisor);
    return wants_remainder ? *size - quotient * *divisor : quotient;
  }
  if (is_float(a.dtype()) && constant_of(a) && constant_of(b)) {
    const double by = *constant_of(b);
    double remainder = std::fmod(*constant_of(a), by);
    if (remainder != 0 && (remainder < 0) != (by < 0)) remainder += by;
    return wants_remainder ? remainder : std::round((*constant_of(a) - remainder) / by);
  }
  if (!is_float(b.dtype())) b = call.check(b, ne(b, 0), "integer division by zero");
  return number_value(wants_remainder ? floor_remainder(a, b) : floor_quotient(a, b));
}

Value less(const Value& a, const Value& b, bool or_equal) {
  const auto [x, y] = unified(a, b);
  const auto limit = size_in(y);
  if (const auto size = size_in(x); size && limit) {
    if (or_equal ? provably_le(*size, *limit) : provably_lt(*size, *limit)) return true;
    if (or_equal ? provably_lt(*limit, *size) : provably_le(*limit, *size)) return false;
  }
  return number_value(or_equal ? x <= y : x < y);
}

/// For numbers, strings, None and lists of them.
Expr equal(const Value& a, const Value& b) {
  const auto truth = [](bool flag) { return number_expr(flag); };
  if (a.is_none() || b.is_none()) return truth(a.is_none() && b.is_none());
  if (a.as<std::string>() && b.as<std::string>()) return truth(*a.as<std::string>() == *b.as<std::string>());
  if (a.as<Values>() && b.as<Values>()) {
    const Values& left = *a.as<Values>();
    const Values& right = *b.as<Values>();
    Expr all = truth(left.size() == right.size());
    for (std::size_t k = 0; k < left.size() && constant_of(all) != 0.0; ++k) {
      const Expr same = equal(left[k], right[k]);
      all = constant_of(same) == 0.0 ? same : all & same;
    }
    return all;
  }
  if (a.as<Size>() && b.as<Size>()) {
    const Size& x = *a.as<Size>();
    const Size& y = *b.as<Size>();
    if (provably_equal(x, y) || provably_lt(x, y) || provably_lt(y, x)) return truth(provably_equal(x, y));
  }
  const auto [x, y] = unified(a, b);
  return eq(x, y);
}

/// The one element of a tensor, or a number.
Expr single(const Call& call) {
  const auto* tensor = call[0].as<TensorValue>();
  if (!tensor) return number_expr(call[0]);
  expect(!tensor->quantization, "quantized tensors are not supported; dequantize them first");
  call.require_equal(product(tensor->sizes()), 1, "a tensor of sizes {} is not one number", tensor->sizes());
  return element(tensor->buffer, Sizes(tensor->rank()));
}

/// Rounds to an int. Quotients of sizes by constants stay sizes, as in `int(n / 2)` and `math.ceil(n / 4)`.
Value to_int(const Expr& number, Expr (*rounding)(const Expr&)) {
  const auto size_under_cast = [](const Expr& x) -> std::optional<Size> {
    const auto known = constant_of(x);
    if (known && *known == std::floor(*known) && std::abs(*known) < 0x1p31) return static_cast<std::int64_t>(*known);
    return x->op == Op::cast && is_float(x.dtype()) ? size_in(x->operands[0]) : std::nullopt;
  };
  if (!is_float(number.dtype())) return number_value(cast(DType::int64, number));
  if (const auto size = size_under_cast(number)) return *size;
  if (number->op == Op::div || number->op == Op::mul) {
    const auto a = size_under_cast(number->operands[0]);
    const auto b = size_under_cast(number->operands[1]);
    const auto quotient = [&](const Size& x, const Size& y) {
      return constant_of(rounding(constant(DType::float64, 0.5))) == 1.0 ? ceil_div(x, y) : x / y;
    };
    if (a && b && number->op == Op::mul) return *a * *b;
    if (a && b && provably_le(0, *a) && provably_lt(0, *b)) return quotient(*a, *b);
    // A size times a short binary fraction, such as 1.125, does not round.
    constexpr std::int64_t kDenominator = 1024;
    const auto numerator = size_under_cast(number->operands[a ? 1 : 0] * kDenominator);
    if (const auto& size = a ? a : b; size && numerator && number->op == Op::mul && provably_le(0, *size * *numerator))
      return quotient(*size * *numerator, kDenominator);
  }
  const auto known = constant_of(number);
  expect(!known || std::abs(*known) < 0x1p63, "{} does not fit an int", known.value_or(0));
  return number_value(cast(DType::int64, rounding(number)));
}

struct NumberFunction {
  std::string_view name;
  double (*on_constant)(double);
  Expr (*on_number)(const Expr&);
};

constexpr NumberFunction kNumberFunctions[] = {
    {"aten::sqrt", std::sqrt, sqrt}, {"aten::exp", std::exp, exp},       {"aten::log", std::log, log},
    {"aten::sin", std::sin, sin},    {"aten::cos", std::cos, cos},       {"aten::tan", std::tan, tan},
    {"aten::tanh", std::tanh, tanh}, {"aten::log1p", std::log1p, log1p}, {"aten::log10", std::log10, log10},
    {"aten::erf", std::erf, erf},    {"aten::atan", std::atan, atan},    {"aten::expm1", std::expm1, expm1},
    {"aten::sinh", std::sinh, sinh}, {"aten::cosh", std::cosh, cosh},    {"aten::asin", std::asin, asin},
    {"aten::acos", std::acos, acos}, {"aten::asinh", std::asinh, asinh}, {"aten::log2", std::log2, log2},
};

Value number_power(Call& call) {
  const Expr base = real(call[0]);
  const Expr exponent = real(call[1]);
  if (constant_of(base) && constant_of(exponent)) return std::pow(*constant_of(base), *constant_of(exponent));
  return pow(base, exponent);
}

/// Python's `**`: an int to the power of an int is one, where TorchScript's is a float.
Value python_power(Call& call) {
  const auto [base, exponent] = unified(call[0], call[1]);
  const auto known = constant_of(exponent);
  if (is_float(base.dtype()) || known.value_or(0) < 0) return number_power(call);
  constexpr int kBits = 6;
  constexpr int kMostFactors = 1 << kBits;
  if (const auto size = size_in(base); size && known && *known < kMostFactors) {
    Size power = 1;
    for (int k = 0; k < *known; ++k) ir::require_within_limits(power = power * *size);
    return power;
  }
  // Only 0, 1 and -1 have higher powers that fit, and those repeat.
  const Expr bits = select(exponent < kMostFactors, exponent, (exponent & 1) + 2);
  Expr power = constant(DType::int64, 1);
  for (int bit = kBits - 1; bit >= 0; --bit) power = power * power * select(ne(bits & (1 << bit), 0), base, 1);
  const Expr fits = (exponent >= 0) & (abs(pow(real(call[0]), real(call[1]))) < 0x1p63);
  return number_value(call.check(power, fits, "the power is not a 64-bit int"));
}

/// Python's `round`: to an int, or to decimal places of the exact value.
Value python_round(Call& call) {
  const Expr x = number_expr(call[0]);
  if (call.is_none(1)) return number_value(cast(DType::int64, round(x)));
  constexpr std::int64_t kExactPowersOfTen = 22;
  const std::int64_t digits = call.integer(1);
  expect(digits >= 0 && digits <= kExactPowersOfTen, "ndigits must be from 0 to {}", kExactPowersOfTen);
  if (!is_float(x.dtype())) return call[0];
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const Expr scaled = x * scale;
  const Expr lost = fma(x, scale, -scaled);
  const Expr only_seems_a_tie = eq(abs(scaled - round(scaled)), 0.5) & ne(lost, 0);
  const Expr whole = select(only_seems_a_tie, select(lost > 0, ceil(scaled), floor(scaled)), round(scaled));
  return number_value(select(abs(scaled) < 0x1p53, whole / scale, x));
}

/// `a if condition else b`. A choice of sizes by their order stays a size.
Value python_if_else(Call& call) {
  const Expr condition = call.number(0, DType::boolean);
  if (const auto known = constant_of(condition)) return call[*known != 0 ? 1 : 2];
  const bool is_order = condition->op == Op::lt || condition->op == Op::le;
  const auto low = is_order ? size_in(condition->operands[0]) : std::nullopt;
  const auto high = is_order ? size_in(condition->operands[1]) : std::nullopt;
  if (low && high && call[1].as<Size>() && call[2].as<Size>()) {
    const Size holds = is_positive(*high - *low + (condition->op == Op::le ? 1 : 0));
    return call.size(2) + holds * (call.size(1) - call.size(2));
  }
  const DType dtype = promote(number_expr(call[1]).dtype(), number_expr(call[2]).dtype());
  return number_value(select(condition, call.number(1, dtype), call.number(2, dtype)));
}

/// A size that is shifted by a constant stays a size.
Value shift(const Call& call, bool to_the_left) {
  constexpr std::int64_t kWidth = 63;
  const Expr by = call.number(1, DType::int64);
  if (const auto known = constant_of(by); call[0].as<Size>() && known && *known >= 0 && *known < kWidth) {
    const std::int64_t factor = std::int64_t{1} << static_cast<unsigned>(*known);
    return to_the_left ? call.size(0) * factor : call.size(0) / factor;
  }
  const Expr x = call.number(0, DType::int64);
  return number_value(to_the_left ? x << by : x >> by);
}

void add_on_two(Registry& ops, std::string_view name, std::string_view type, Meaning meaning) {
  ops.add_closure(message("{0}({1} a, {1} b) -> Scalar", name, type), Kind::scalar, std::move(meaning));
}

void add_bits(Registry& ops, std::string_view name, Expr (*formula)(const Expr&, const Expr&)) {
  add_on_two(ops, name, "Scalar", [formula](Call& call) {
    const DType dtype = promote(number_expr(call[0]).dtype(), number_expr(call[1]).dtype());
    return number_value(formula(call.number(0, dtype), call.number(1, dtype)));
  });
}

void add_conditions(Registry& ops) {
  add_on_two(ops, "aten::lt", "Scalar", [](Call& call) { return less(call[0], call[1], false); });
  add_on_two(ops, "aten::le", "Scalar", [](Call& call) { return less(call[0], call[1], true); });
  add_on_two(ops, "aten::gt", "Scalar", [](Call& call) { return less(call[1], call[0], false); });
  add_on_two(ops, "aten::ge", "Scalar", [](Call& call) { return less(call[1], call[0], true); });
  for (const char* type : {"Scalar?", "str?", "Any[]"}) {
    add_on_two(ops, "aten::eq", type, [](Call& call) { return number_value(equal(call[0], call[1])); });
    add_on_two(ops, "aten::ne", type, [](Call& call) { return number_value(~equal(call[0], call[1])); });
  }
  add_bits(ops, "aten::__and__", operator&);
  add_bits(ops, "aten::__or__", operator|);
  add_bits(ops, "aten::__xor__", operator^);
  add_on_two(ops, "aten::__lshift__", "Scalar", [](Call& call) { return shift(call, true); });
  add_on_two(ops, "aten::__rshift__", "Scalar", [](Call& call) { return shift(call, false); });
  ops.add("aten::__not__(bool self) -> bool", Kind::scalar,
          [](Call& call) { return number_value(~number_expr(call[0])); });
  ops.add("aten::__contains__(Any[] l, Any item) -> bool", Kind::scalar, [](Call& call) {
    Expr found = number_expr(false);
    for (const Value& item : call.list(0)) found = found | equal(item, call[1]);
    return number_value(found);
  });
}

void add_number_conversions(Registry& ops) {
  ops.add("aten::Int(Any a) -> int", Kind::scalar, [](Call& call) { return to_int(single(call), trunc); });
  ops.add("aten::Float(Any a) -> float", Kind::scalar,
          [](Call& call) { return number_value(cast(DType::float64, single(call))); });
  ops.alias("aten::FloatImplicit", "aten::Float");
  ops.add("aten::Bool(Any a) -> bool", Kind::scalar,
          [](Call& call) { return number_value(~equal(number_value(single(call)), 0)); });
  ops.add("aten::IntImplicit(Any a) -> int", Kind::scalar, [](Call& call) {
    const Expr number = single(call);
    expect(!is_float(number.dtype()), "a {} is not an int; convert it with int()", number.dtype());
    return to_int(number, trunc);
  });
  ops.add("aten::item(Tensor self) -> Scalar", Kind::scalar, [](Call& call) { return number_value(single(call)); });
  ops.add("tenfuse::as_size(int a) -> int", Kind::scalar,
          [](Call& call) -> Value { return call.size_from_data(call.number(0, DType::int64), -Size::kUnbounded); });
  ops.alias("aten::_local_scalar_dense", "aten::item");
  ops.alias("aten::ScalarImplicit", "aten::item");
  ops.add("prim::NumToTensor(Scalar a) -> Tensor", Kind::scalar, [](Call& call) -> Value { return call.tensor(0); });
  ops.add("aten::floor(Scalar a) -> int", Kind::scalar, [](Call& call) { return to_int(single(call), floor); });
  ops.add("aten::ceil(Scalar a) -> int", Kind::scalar, [](Call& call) { return to_int(single(call), ceil); });
  ops.add("aten::round(Scalar a) -> float", Kind::scalar,
          [](Call& call) { return number_value(round(real(call[0]))); });
}

}  // namespace

void add_numbers(Registry& ops) {
  for (const Arithmetic& op : kArithmetic) {
    add_on_two(ops, op.name, "Scalar", [&op](Call& call) { return op(call[0], call[1]); });
  }
  ops.add("prim::min(Scalar[] self) -> Scalar", Kind::scalar, [](Call& call) { return fold_list(call, kMin, {}); });
  ops.add("prim::max(Scalar[] self) -> Scalar", Kind::scalar, [](Call& call) { return fold_list(call, kMax, {}); });
  ops.add("aten::sum(Scalar[] self) -> Scalar", Kind::scalar, [](Call& call) { return fold_list(call, kAdd, 0); });
  add_on_two(ops, "aten::div", "Scalar", [](Call& call) { return number_value(real(call[0]) / real(call[1])); });
  add_on_two(ops, "aten::floordiv", "Scalar", [](Call& call) { return floor_division(call, false); });
  add_on_two(ops, "aten::remainder", "Scalar", [](Call& call) { return floor_division(call, true); });
  add_on_two(ops, "aten::pow", "Scalar", number_power);
  add_on_two(ops, "python::pow", "Scalar", python_power);
  ops.add("python::round(Scalar number, int? ndigits=None) -> Scalar", Kind::scalar, python_round);
  ops.add("python::if_else(Scalar condition, Scalar a, Scalar b) -> Scalar", Kind::scalar, python_if_else);
  ops.add("aten::neg(Scalar a) -> Scalar", Kind::scalar, [](Call& call) {
    return call[0].as<Size>() ? Value(-call.size(0)) : number_value(-unified(call[0], 0).first);
  });
  ops.add("prim::abs(Scalar a) -> Scalar", Kind::scalar, [](Call& call) {
    return call[0].as<Size>() ? Value(max(call.size(0), -call.size(0))) : number_value(abs(unified(call[0], 0).first));
  });
  ops.add("prim::abs(Tensor x) -> Tensor", Kind::elementwise,
          [](Call& call) { return call.invoke("aten::abs", {call[0]}); });
  for (const NumberFunction& function : kNumberFunctions) {
    ops.add_closure(message("{}(Scalar a) -> float", function.name), Kind::scalar, [&function](Call& call) -> Value {
      const Expr x = real(call[0]);
      if (const auto known = constant_of(x)) return function.on_constant(*known);
      return function.on_number(x);
    });
  }
  add_conditions(ops);
  add_number_conversions(ops);
  ops.add("aten::__range_length(int lo, int hi, int step) -> int", Kind::scalar, [](Call& call) -> Value {
    const std::int64_t step = call.integer(2);
    expect(step != 0, "the step must not be 0");
    const int sign = step > 0 ? 1 : -1;
    return max(ceil_div((call.size(1) - call.size(0)) * sign, Size(step) * sign), 0);
  });
  ops.add("aten::__derive_index(int index, int start, int step) -> int", Kind::scalar,
          [](Call& call) -> Value { return call.size(1) + call.size(0) * call.size(2); });
}

}  // namespace tenfuse::ops
