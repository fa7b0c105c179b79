// A short transform is a matrix product, with weights that the setup computes. A long one is made of short ones.

#include "ops/fourier.h"

#include <bit>
#include <numbers>

#include "ops/build.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

constexpr std::int64_t kLongestDirect = 512;
constexpr std::int64_t kLargestFactor = 64;

/// The root of unity `exp(∓2πi * power / order)`, for each point of `axes`.
Complex roots_of_unity(const Sizes& axes, const Size& power, std::int64_t order, bool is_inverse, DType dtype) {
  const Expr rest(power % order);
  const Expr angle =
      cast(DType::float64, rest) * ((is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(order));
  // Exact zeros keep a real signal's first and middle terms real.
  const auto unless = [&](const Expr& is_zero, const Expr& value) {
    return pointwise("root", axes, cast(dtype, select(is_zero, 0, value)));
  };
  return {unless(eq(rest * 4, order) | eq(rest * 4, 3 * order), cos(angle)), unless(eq(rest * 2, order), sin(angle))};
}

/// The product of two complex tensors, where `op` is that of two real ones.
Complex product_by(const Call& call, std::string_view op, const Complex& a, const Complex& b) {
  const auto times = [&](const Buffer& x, const Buffer& y) {
    return x.defined() && y.defined() ? call.apply(op, {x, y}) : Buffer();
  };
  const auto combined = [&](std::string_view how, const Buffer& x, const Buffer& y) {
    return x.defined() && y.defined() ? call.apply(how, {x, y}) : x.defined() ? x : y;
  };
  return {combined("aten::sub", times(a.real, b.real), times(a.imaginary, b.imaginary)),
          combined("aten::add", times(a.real, b.imaginary), times(a.imaginary, b.real))};
}

Complex first_terms(const Complex& x, std::int64_t count) {
  return x.each([&](const Buffer& part) { return slice(part, x.rank() - 1, {0, count}); });
}

/// Cooley and Tukey's split of `factor * rest` terms.
Complex transform_in_two(const Call& call, const Complex& x, std::int64_t factor, std::int64_t rest, bool is_inverse) {
  const int last = x.rank() - 1;
  const auto turned = [&](const Complex& y) {
    return y.each([&](const Buffer& part) { return transpose(part, last, last + 1); });
  };
  const Complex table =
      x.each([&](const Buffer& part) { return reshape(part, joined(erased(x.sizes(), last), {factor, rest})); });
  const Complex columns = turned(fourier_transform(call, turned(table), factor, is_inverse));
  const Sizes i = axes_for({factor, rest});
  const Complex twiddled =
      multiplied(call, columns, roots_of_unity(i, i[0] * i[1], factor * rest, is_inverse, x.real.dtype()));
  return turned(fourier_transform(call, twiddled, rest, is_inverse)).each([&](const Buffer& part) {
    return reshape(part, x.sizes());
  });
}

/// Bluestein's, for a length with no small factor: a convolution with a chirp, of a length that has them.
Complex transform_by_chirp(const Call& call, const Complex& x, std::int64_t length, bool is_inverse) {
  const auto longer = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length)));
  const DType dtype = x.real.dtype();
  const Sizes i = axes_for({length});
  const Complex chirp = roots_of_unity(i, i[0] * i[0], 2 * length, is_inverse, dtype);
  const Sizes j = axes_for({longer});
  const Size distance = min(j[0], longer - j[0]);
  const Complex kernel =
      fourier_transform(call, roots_of_unity(j, distance * distance, 2 * length, !is_inverse, dtype), longer, false);
  const Complex signal = multiplied(call, x, chirp).each([&](const Buffer& part) {
    return call.apply("aten::constant_pad_nd", {part, Sizes{0, longer - length}});
  });
  const Complex sums =
      fourier_transform(call, multiplied(call, fourier_transform(call, signal, longer, false), kernel), length, true);
  return multiplied(call, sums, chirp).each([&](const Buffer& part) {
    return call.apply("aten::div", {part, longer});
  });
}

}  // namespace

Complex multiplied(const Call& call, const Complex& a, const Complex& b) { return product_by(call, "aten::mul", a, b); }

Complex fourier_transform(const Call& call, const Complex& x, std::int64_t count, bool is_inverse) {
  const std::int64_t length = x.sizes().back().constant();
  if (length <= kLongestDirect) {
    const Sizes i = axes_for({count, length});
    return product_by(call, "aten::linear", x, roots_of_unity(i, i[0] * i[1], length, is_inverse, x.real.dtype()));
  }
  std::int64_t factor = 1;
  for (std::int64_t each = 2;
       each <= kLongestDirect && (each <= kLargestFactor || factor == 1) && each * each <= length; ++each)
    factor = length % each == 0 ? each : factor;
  return first_terms(factor > 1 ? transform_in_two(call, x, factor, length / factor, is_inverse)
                                : transform_by_chirp(call, x, length, is_inverse),
                     count);
}

}  // namespace tenfuse::ops
