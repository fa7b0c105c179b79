// The elementwise functions and the reductions of array.h.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "core/layout.h"
#include "io/onnx/builder.h"

namespace tenfuse::io::onnx {
namespace {

/// One element of a result, from those of the operands. Nothing leaves the op to the graph.
using Fold = std::function<std::optional<Size>(const Sizes& operands)>;

/// The whole numbers that a dtype holds exactly.
Interval exact_range(DType dtype) {
  switch (dtype) {
    case DType::boolean: return {0, 1};
    case DType::uint8: return {0, UINT8_MAX};
    case DType::int8: return {INT8_MIN, INT8_MAX};
    case DType::int16: return {INT16_MIN, INT16_MAX};
    case DType::int32: return {INT32_MIN, INT32_MAX};
    case DType::int64: return {INT64_MIN, INT64_MAX};
    case DType::bfloat16: return {-(1 << 8), 1 << 8};
    case DType::float16: return {-(1 << 11), 1 << 11};
    default: return {-(1 << 24), 1 << 24};
  }
}

/// A size that the file keeps in 32 bits is taken to fit them.
bool fits(const Size& value, DType dtype) {
  if (!value.is_constant() && size_of(dtype) >= 4) return true;
  const Interval range = exact_range(dtype);
  const Interval own = value.is_constant() ? Interval{value.constant(), value.constant()} : interval_of(value);
  return range.low <= own.low && own.high <= range.high;
}

/// Not a tensor unless every element is known.
Array fold_elements(const Arrays& operands, DType dtype, const Fold& fold) {
  if (!fold || !std::ranges::all_of(operands, &Array::elements)) return {};
  Sizes sizes;
  for (const Array& x : operands) {
    sizes.insert(sizes.begin(), std::max<std::ptrdiff_t>(x.rank() - std::ssize(sizes), 0), 1);
    auto size = sizes.end() - x.rank();
    for (const Size& own : x.sizes()) {
      if (own != 1 && *size != 1 && own != *size) return {};
      if (own != 1) *size = own;
      ++size;
    }
  }
  try {
    if (product(sizes).constant() > kMostKnown) return {};
    std::vector<Sizes> columns(product(sizes).constant());
    for (const Array& x : operands) {
      const Array whole = expand(x, sizes);
      for (std::size_t k = 0; k < columns.size(); ++k) columns[k].push_back(whole.elements()->at(k));
    }
    Sizes elements;
    for (const Sizes& column : columns) {
      const std::optional<Size> element = fold(column);
      if (!element || !fits(*element, dtype)) return {};
      elements.push_back(*element);
    }
    return operands[0].builder().known(dtype, sizes, elements);
  } catch (const Error&) {
    // A size overflows, where a tensor wraps; or it grows too long.
    return {};
  }
}

/// Pins the symbols that meet a constant.
Arrays aligned(Arrays operands) {
  for (Array& x : operands) {
    for (const Array& other : operands) {
      for (int back = 1; back <= std::min(x.rank(), other.rank()); ++back) {
        if (other.size(-back) != 1) x = pinned(x, -back, other.size(-back));
      }
    }
  }
  return operands;
}

std::pair<Array, Array> of_one_dtype(const Array& a, const Array& b) {
  std::pair both(a.like(b), b.like(a));
  if (both.first.dtype() != both.second.dtype())
    fail("expected operands of one dtype, found {} and {}", name_of(a.dtype()), name_of(b.dtype()));
  return both;
}

/// A constant of one element goes in as a number, which is how the ops and the passes know it from PyTorch.
Argument as_operand(const Array& x, const Array& other) {
  const bool is_number = x.dtype() != DType::boolean && x.number() && x.rank() <= other.rank() && !other.values();
  return is_number ? x.builder().item(x) : x;
}

Array binary(std::string_view kind, const Array& left, const Array& right, const Fold& fold, bool compares = false,
             const char* rounding = nullptr) {
  const auto [a, b] = of_one_dtype(left, right);
  if (Array folded = fold_elements({a, b}, compares ? DType::boolean : a.dtype(), fold)) return folded;
  const Arrays x = aligned({a, b});
  std::vector<Argument> arguments{as_operand(x[0], x[1]), as_operand(x[1], x[0])};
  if (rounding != nullptr) arguments.emplace_back(rounding);
  return a.builder().op(kind, arguments);
}

Array either(const Array& a, const Array& b) { return a ? a : b; }

/// 1 where `a < b`, and else 0.
Size is_below(const Builder& builder, const Size& a, const Size& b) {
  if (builder.is_non_negative(a) && provably_le(b, 0)) return 0;
  if (builder.is_non_negative(b) && provably_lt(a, 0)) return 1;
  return provably_lt(a, b) ? 1 : provably_le(b, a) ? 0 : min(max(b - a, 0), 1);
}

Size differs(const Builder& builder, const Size& a, const Size& b) {
  return max(is_below(builder, a, b), is_below(builder, b, a));
}

bool has_symbols(const Array& x) { return x && x.elements() && !x.values(); }

/// `result`, which is `x * times / over`. That is noted if both are small whole numbers.
Array with_fraction(const Array& result, const Array& x, double times, double over) {
  const auto is_whole = [](double number) { return number >= 1 && number <= 0x1p20 && number == std::floor(number); };
  if (result.elements() || is_narrow_float(x.dtype()) || !is_whole(times) || !is_whole(over)) return result;
  Sizes numerators;
  for (const Size& element : *x.elements()) numerators.push_back(element * static_cast<std::int64_t>(times));
  return result.as_fraction({numerators, static_cast<std::int64_t>(over)});
}

/// The numerators of its fraction, as int64.
Array numerators_of(const Array& x) { return x.builder().known(DType::int64, x.sizes(), x.fraction()->numerators); }

/// The floor of its fraction with `more` added to each numerator.
Array floor_of_fraction(const Array& x, std::int64_t more) {
  Sizes elements;
  for (const Size& numerator : x.fraction()->numerators)
    elements.push_back((numerator + more) / x.fraction()->denominator);
  return x.builder().known(x.dtype(), x.sizes(), elements);
}

using Combine = Array (*)(const Array&, const Array&);

/// `reduce` gets the axes from the front, and keeps them. `combine` serves for known elements.
Array reduced(const Array& x, Shape axes, bool keep, Combine combine,
              const std::function<Array(const Array&, const Shape&)>& reduce) {
  if (axes.empty()) return x;
  for (std::int64_t& axis : axes) axis = x.axis(axis);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("an axis appears twice in {}", to_string(axes));
  Array result = x;
  if (combine != nullptr && x.elements() && !x.values() && is_integer(x.dtype())) {
    for (const std::int64_t axis : axes) {
      const Array whole = std::exchange(result, narrow(result, axis, 0, 1));
      for (std::int64_t k = 1; k < whole.size(axis).constant(); ++k)
        result = combine(result, narrow(whole, axis, k, 1));
    }
  } else {
    result = cast(reduce(x, axes), x.dtype());
  }
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (keep || !std::ranges::binary_search(axes, axis)) sizes.push_back(result.size(axis));
  }
  return reshape(result, sizes);
}

/// ATen refuses an empty axis, so one that may well be empty gets the identity.
Array extreme(std::string_view kind, Array x, const Shape& axes, const Array& identity) {
  for (const std::int64_t axis : axes) {
    if (!x.builder().usually_le(1, x.size(axis))) x = pad_axis(x, axis, 0, 1, identity);
  }
  return call(kind, x, {axes, true});
}

}  // namespace

Array operator+(const Array& a, const Array& b) {
  return binary("aten::add", a, b, [](const Sizes& x) { return x[0] + x[1]; });
}

Array operator-(const Array& a, const Array& b) {
  return binary("aten::sub", a, b, [](const Sizes& x) { return x[0] - x[1]; });
}

Array operator*(const Array& a, const Array& b) {
  const bool is_real = is_float(either(a, b).dtype());
  // A size has no zero with a sign.
  const auto fold = [&](const Sizes& x) {
    return is_real && x[0] * x[1] == 0 ? std::nullopt : std::optional(x[0] * x[1]);
  };
  Array product = binary("aten::mul", a, b, fold);
  if (!is_real || !has_symbols(a)) return product;
  // A size times a short binary fraction does not round.
  constexpr std::int64_t kDenominator = 1024;
  return with_fraction(product, a, b.like(a).number().value_or(0) * kDenominator, kDenominator);
}

Array operator/(const Array& a, const Array& b) {
  if (is_float(either(a, b).dtype())) {
    const Array quotient = binary("aten::div", a, b, nullptr);
    return has_symbols(a) ? with_fraction(quotient, a, 1, b.like(a).number().value_or(0)) : quotient;
  }
  const Builder& builder = either(a, b).builder();
  const auto fold = [&](const Sizes& x) -> std::optional<Size> {
    if (x[1] == 0 || !(x[1].is_constant() || builder.is_non_negative(x[1]))) return std::nullopt;
    const int sign = provably_lt(x[1], 0) ? -1 : 1;
    const Size by = x[1] * sign;
    return (builder.is_non_negative(x[0]) ? x[0] / by : max(x[0], 0) / by - max(-x[0], 0) / by) * sign;
  };
  return binary("aten::div", a, b, fold, false, "trunc");
}

Array operator%(const Array& a, const Array& b) {
  return binary("aten::remainder", a, b, [](const Sizes& x) {
    return x[1] != 0 && provably_le(0, x[1]) ? std::optional(x[0] % x[1]) : std::nullopt;
  });
}

Array operator-(const Array& x) { return x.elements() && is_integer(x.dtype()) ? 0 - x : call("aten::neg", x); }

Array minimum(const Array& a, const Array& b) {
  return binary("aten::minimum", a, b, [](const Sizes& x) { return min(x[0], x[1]); });
}

Array maximum(const Array& a, const Array& b) {
  return binary("aten::maximum", a, b, [](const Sizes& x) { return max(x[0], x[1]); });
}

Array clamp(const Array& x, const Array& least, const Array& most) {
  const Array low = least.like(x);
  const Array high = most.like(x);
  if (x.elements() || !low || !high) {
    const Array raised = low ? maximum(x, low) : x;
    return high ? minimum(raised, high) : raised;
  }
  return call("aten::clamp", x,
              {as_operand(of_one_dtype(low, x).first, x), as_operand(of_one_dtype(high, x).first, x)});
}

Array equal(const Array& a, const Array& b) {
  const Builder& builder = either(a, b).builder();
  const auto fold = [&](const Sizes& x) { return 1 - differs(builder, x[0], x[1]); };
  return binary("aten::eq", a, b, fold, true);
}

Array operator<(const Array& a, const Array& b) {
  return binary("aten::lt", a, b, [&](const Sizes& x) { return is_below(either(a, b).builder(), x[0], x[1]); }, true);
}

Array operator<=(const Array& a, const Array& b) {
  const auto fold = [&](const Sizes& x) { return 1 - is_below(either(a, b).builder(), x[1], x[0]); };
  return binary("aten::le", a, b, fold, true);
}

Array operator>(const Array& a, const Array& b) { return b < a; }
Array operator>=(const Array& a, const Array& b) { return b <= a; }

Array operator&(const Array& a, const Array& b) {
  return binary("aten::logical_and", cast(a, DType::boolean), b, [](const Sizes& x) { return min(x[0], x[1]); });
}

Array operator|(const Array& a, const Array& b) {
  return binary("aten::logical_or", cast(a, DType::boolean), b, [](const Sizes& x) { return max(x[0], x[1]); });
}

Array operator~(const Array& x) { return x.elements() ? equal(x, 0) : call("aten::logical_not", x); }

Array elementwise(std::string_view kind, const Array& a, const Array& b) { return binary(kind, a, b, nullptr); }

Array where(const Array& condition, const Array& a, const Array& b) {
  const auto [first, second] = of_one_dtype(a, b);
  if (condition.dtype() != DType::boolean) fail("the condition must be bool, not {}", name_of(condition.dtype()));
  const auto fold = [](const Sizes& x) { return x[0] == 1 ? x[1] : x[0] == 0 ? x[2] : x[2] + x[0] * (x[1] - x[2]); };
  if (Array folded = fold_elements({condition, first, second}, first.dtype(), fold)) return folded;
  const Arrays x = aligned({condition, first, second});
  return call("aten::where", x[0], {as_operand(x[1], x[2]), as_operand(x[2], x[1])});
}

Array cast(const Array& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.fraction() && is_integer(dtype)) return cast(numerators_of(x) / x.fraction()->denominator, dtype);
  const auto fold = [&](const Sizes& value) {
    return dtype == DType::boolean ? differs(x.builder(), value[0], 0) : value[0];
  };
  const Array folded = fold_elements({x}, dtype, fold);
  return folded ? folded : call("aten::to", x, {dtype});
}

Array floor(const Array& x) {
  return x.elements() ? x : x.fraction() ? floor_of_fraction(x, 0) : call("aten::floor", x);
}

Array ceil(const Array& x) {
  return x.elements() ? x : x.fraction() ? floor_of_fraction(x, x.fraction()->denominator - 1) : call("aten::ceil", x);
}

Array widened(const Array& x) { return x && is_narrow_float(x.dtype()) ? cast(x, DType::float32) : x; }

Array from_front(const Array& indices, const Size& size) {
  if (!is_integer(indices.dtype())) fail("indices must be integers, not {}", name_of(indices.dtype()));
  const Array wide = cast(indices, DType::int64);
  const Array is_negative = wide < 0;
  return is_negative.is_all(0) ? wide : where(is_negative, wide + size, wide);
}

Array lowest(DType dtype) {
  return is_float(dtype) ? Array(-std::numeric_limits<double>::infinity()) : Array(exact_range(dtype).low);
}

Array highest(DType dtype) {
  return is_float(dtype) ? Array(std::numeric_limits<double>::infinity()) : Array(exact_range(dtype).high);
}

Array sum(const Array& x, const Shape& axes, bool keep) {
  return reduced(x, axes, keep, operator+,
                 [](const Array& terms, const Shape& own) { return call("aten::sum", terms, {own, true}); });
}

Array prod(const Array& x, const Shape& axes, bool keep) {
  return reduced(x, axes, keep, operator*, [](Array terms, const Shape& own) {
    terms = widened(terms);
    for (const std::int64_t axis : own) terms = call("aten::prod", terms, {axis, true});
    return terms;
  });
}

Array mean(const Array& x, const Shape& axes, bool keep) {
  return reduced(x, axes, keep, nullptr, [](const Array& terms, const Shape& own) {
    if (is_float(terms.dtype())) return call("aten::mean", terms, {own, true});
    Size count = 1;
    for (const std::int64_t axis : own) count = count * terms.size(axis);
    return sum(cast(terms, DType::int64), own, true) / count;
  });
}

Array amax(const Array& x, const Shape& axes, bool keep) {
  return reduced(x, axes, keep, maximum, [](const Array& terms, const Shape& own) {
    return extreme("aten::amax", terms, own, lowest(terms.dtype()));
  });
}

Array amin(const Array& x, const Shape& axes, bool keep) {
  return reduced(x, axes, keep, minimum, [](const Array& terms, const Shape& own) {
    return extreme("aten::amin", terms, own, highest(terms.dtype()));
  });
}

Array matmul(const Array& a, const Array& b) {
  const int depth = std::max(b.rank() - 2, 0);
  return call("aten::matmul", pinned(a, -1, b.size(depth)), {pinned(b, depth, a.size(-1))});
}

}  // namespace tenfuse::io::onnx
