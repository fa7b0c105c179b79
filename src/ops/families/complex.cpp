// What the importer makes of ops on complex tensors. Each of those is a list of its two parts.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "ops/build.h"
#include "ops/families/families.h"
#include "ops/fourier.h"
#include "ops/options.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

Complex complex_at(const Call& call, int k) {
  if (!call[k].as<Values>()) return {call.tensor(k)};
  const std::vector<Buffer> parts = call.tensors(k);
  expect(parts.size() == 2 && parts[0].defined() && parts[1].defined(), "a complex tensor has two parts");
  expect_same_dtype(parts[0], parts[1]);
  call.require_sizes(parts[1], parts[0].sizes(), "the imaginary part");
  return {parts[0], parts[1]};
}

Buffer imaginary_of(const Complex& x) {
  return x.imaginary.defined() ? x.imaginary : filled(x.sizes(), constant(x.real.dtype(), 0));
}

Value as_list(const Call& call, const Complex& x) {
  return call.invoke("aten::broadcast_tensors", {Value(Values{x.real, imaginary_of(x)})});
}

Complex conjugate(const Call& call, const Complex& x) { return {x.real, call.apply("aten::neg", {imaginary_of(x)})}; }

Value from_polar(const Call& call, const Value& magnitude, const Value& angle) {
  const auto part = [&](std::string_view wave) {
    return call.invoke("aten::mul", {magnitude, call.invoke(wave, {angle})});
  };
  return Values{part("aten::cos"), part("aten::sin")};
}

Value add_parts(const Call& call, std::string_view op) {
  const Complex a = complex_at(call, 0);
  const Complex b = complex_at(call, 1);
  return as_list(
      call, {call.apply(op, {a.real, b.real, call[2]}), call.apply(op, {imaginary_of(a), imaginary_of(b), call[2]})});
}

Value divide_parts(Call& call) {
  Complex x = complex_at(call, 0);
  Complex by = complex_at(call, 1);
  if (by.imaginary.defined()) {
    const Buffer magnitude = call.apply("aten::hypot", {by.real, by.imaginary});
    x = multiplied(call, x, conjugate(call, by).each([&](const Buffer& part) {
      return call.apply("aten::div", {part, magnitude});
    }));
    by.real = magnitude;
  }
  return as_list(call, x.each([&](const Buffer& part) { return call.apply("aten::div", {part, by.real}); }));
}

/// In the order of PyTorch's codes.
enum class Scaling : std::uint8_t { none, by_root, by_length };
enum class Spectrum : std::uint8_t { whole, half_of_result, half_of_input };

struct Transform {
  int axis = 0;
  /// Of the signal. The input is cut or padded to fit.
  Size length;
  bool is_inverse = false;
  Scaling scaling = Scaling::none;
  Spectrum spectrum = Spectrum::whole;
};

/// A real signal's second half of terms mirrors the first, whose ends are real.
Complex mirrored(const Complex& half, std::int64_t length) {
  const Sizes i = axes_for(replaced(half.sizes(), half.rank() - 1, length));
  const Size& k = i.back();
  const Sizes source = replaced(i, half.rank() - 1, min(k, length - k));
  const Expr imaginary = imaginary_of(half).at(source);
  const Expr is_end = eq(Expr(k), 0) | eq(Expr(k * 2), length);
  return {pointwise("mirrored", i, half.real.at(source)),
          pointwise("mirrored", i, select(is_end, 0, select(Expr(k * 2) < length, imaginary, -imaginary)))};
}

Complex transformed(const Call& call, const Complex& given, const Transform& how) {
  constexpr std::int64_t kLongest = std::int64_t{1} << 28;
  expect(given.rank() > 0, "the tensor must not be 0-d");
  if (!how.length.is_constant())
    fail_on_symbol(message("the length of a Fourier transform must be a constant, not {}", how.length));
  const std::int64_t length = how.length.constant();
  expect(length >= 1 && length <= kLongest, "the length must be from 1 to {}, not {}", kLongest, length);
  const int last = given.rank() - 1;
  const std::int64_t half = length / 2 + 1;
  Complex x = given.each([&](const Buffer& part) {
    const Buffer line = transpose(widened(converted(part, call.as_float(part.dtype()))), how.axis, last);
    const Size missing = (how.spectrum == Spectrum::half_of_input ? half : length) - line.sizes().back();
    return missing == 0 ? line : call.apply("aten::constant_pad_nd", {line, Sizes{0, missing}});
  });
  if (how.spectrum == Spectrum::half_of_input) x = mirrored(x, length);
  const double scale = std::pow(static_cast<double>(length), static_cast<int>(how.scaling) * -0.5);
  return fourier_transform(call, x, how.spectrum == Spectrum::half_of_result ? half : length, how.is_inverse)
      .each([&](const Buffer& part) { return transpose(call.apply("aten::mul", {part, scale}), how.axis, last); });
}

Value result_of(const Call& call, const Complex& x, Spectrum spectrum) {
  return spectrum == Spectrum::half_of_input ? Value(x.real) : as_list(call, x);
}

/// For the arguments `(self, n, dim, norm)`.
Value along_one_axis(const Call& call, bool is_inverse, Spectrum spectrum) {
  const Complex x = complex_at(call, 0);
  expect(x.rank() > 0, "the tensor must not be 0-d");
  const int axis = call.axis(2, x.rank());
  const Size& size = x.sizes()[axis];
  const std::string norm = call.is_none(3) ? "backward" : call.text(3);
  expect(norm == "backward" || norm == "forward" || norm == "ortho", "there is no norm '{}'", norm);
  const Scaling scaling = norm == "ortho"                      ? Scaling::by_root
                          : (norm == "backward") == is_inverse ? Scaling::by_length
                                                               : Scaling::none;
  const Size length = !call.is_none(1) ? call.size(1) : spectrum == Spectrum::half_of_input ? (size - 1) * 2 : size;
  return result_of(call, transformed(call, x, {axis, length, is_inverse, scaling, spectrum}), spectrum);
}

/// For the arguments `(self, dim, normalization)`. Only the last of the axes has half a spectrum.
Value along_axes(const Call& call, bool is_inverse, Spectrum spectrum) {
  Complex x = complex_at(call, 0);
  std::vector<int> axes = wrap_axes(call.integers(1), x.rank());
  expect(!axes.empty() && x.rank() > 0 && call.integer(2) >= 0 && call.integer(2) <= 2,
         "the dimensions or the normalization are not valid");
  const int halved = axes.back();
  if (spectrum == Spectrum::half_of_result) std::ranges::reverse(axes);
  for (const int axis : axes) {
    const Spectrum own = axis == halved ? spectrum : Spectrum::whole;
    const Size length = own == Spectrum::half_of_input ? call.size(3) : x.sizes()[axis];
    x = transformed(call, x, {axis, length, is_inverse, static_cast<Scaling>(call.integer(2)), own});
  }
  return result_of(call, x, spectrum);
}

Value short_time_transform(Call& call) {
  const Buffer signal = call.tensor(0);
  expect_float(signal);
  expect(signal.rank() == 1 || signal.rank() == 2, "expected 1 or 2 dimensions, found {}", signal.sizes());
  const Size length = call.size(1);
  const Size width = call.is_none(3) ? length : call.size(3);
  call.require_le(1, min(width, length - width + 1), "the window of {} must fit n_fft, which is {}", width, length);
  const Buffer window = call.is_none(4) ? filled({width}, constant(signal.dtype(), 1)) : call.tensor(4);
  call.require_sizes(window, {width}, "the window");
  const Size before = (length - width) / 2;
  const Value frames = call.invoke("aten::unfold", {signal, -1, length, call.is_none(2) ? length / 4 : call.size(2)});
  const Buffer windowed = call.apply(
      "aten::mul", {frames, padded(window, {before}, {length - width - before}, constant(window.dtype(), 0))});
  const Transform how{signal.rank(), length, false, call.flag(5) ? Scaling::by_root : Scaling::none,
                      call.is_none(6) || call.flag(6) ? Spectrum::half_of_result : Spectrum::whole};
  const Value parts = as_list(call, transformed(call, {windowed}, how).each([&](const Buffer& part) {
    return transpose(part, signal.rank() - 1, signal.rank());
  }));
  return !call.is_none(7) && call.flag(7) ? parts : call.invoke("aten::stack", {parts, -1});
}

/// `a - (1 - a) * cos`, over one period.
Buffer raised_cosine(const Call& call, bool is_periodic, int options, double a) {
  const Size length = call.size(0);
  require_non_negative(call, {length});
  const DType dtype = option_dtype(call, options, call.is_none(options) ? call.default_float() : DType::float32);
  const Sizes i = axes_for({length});
  const Expr angle = cast(DType::float64, i[0]) * (2 * std::numbers::pi) /
                     cast(DType::float64, max(is_periodic ? length : length - 1, 1));
  return pointwise("window", i, cast(dtype, select(Expr(length) > 1, a - (1 - a) * cos(angle), 1)));
}

void add_complex_arithmetic(Registry& ops) {
  const auto of_parts = [&](std::string_view name, Value (*meaning)(const Call&, const Complex&)) {
    ops.add_closure(message("{}(Any self) -> Any", name), Kind::plain,
                    [meaning](Call& call) { return meaning(call, complex_at(call, 0)); });
  };
  of_parts("complex::real", [](const Call&, const Complex& x) -> Value { return x.real; });
  of_parts("complex::imag", [](const Call&, const Complex& x) -> Value { return imaginary_of(x); });
  of_parts("complex::abs",
           [](const Call& call, const Complex& x) { return call.invoke("aten::hypot", {x.real, imaginary_of(x)}); });
  of_parts("complex::angle",
           [](const Call& call, const Complex& x) { return call.invoke("aten::atan2", {imaginary_of(x), x.real}); });
  of_parts("complex::exp", [](const Call& call, const Complex& x) {
    return from_polar(call, call.invoke("aten::exp", {x.real}), imaginary_of(x));
  });
  for (const char* name : {"complex::conj", "complex::_conj", "complex::conj_physical"})
    of_parts(name, [](const Call& call, const Complex& x) { return as_list(call, conjugate(call, x)); });
  of_parts("complex::view_as_real",
           [](const Call& call, const Complex& x) { return call.invoke("aten::stack", {as_list(call, x), -1}); });
  of_parts("complex::view_as_complex", [](const Call& call, const Complex& x) {
    expect(x.rank() > 0 && x.sizes().back() == 2, "the last dimension of {} must be 2", x.sizes());
    return call.invoke("aten::unbind", {x.real, -1});
  });
  ops.add("complex::complex(Tensor real, Tensor imag) -> Tensor[]",
          [](Call& call) { return as_list(call, {call.tensor(0), call.tensor(1)}); });
  ops.add("complex::polar(Tensor abs, Tensor angle) -> Tensor[]",
          [](Call& call) { return from_polar(call, call[0], call[1]); });
  ops.add("complex::add(Any self, Any other, *, Scalar alpha=1) -> Tensor[]",
          [](Call& call) { return add_parts(call, "aten::add"); });
  ops.add("complex::sub(Any self, Any other, *, Scalar alpha=1) -> Tensor[]",
          [](Call& call) { return add_parts(call, "aten::sub"); });
  ops.add("complex::mul(Any self, Any other) -> Tensor[]",
          [](Call& call) { return as_list(call, multiplied(call, complex_at(call, 0), complex_at(call, 1))); });
  ops.add("complex::div(Any self, Any other) -> Tensor[]", divide_parts);
}

}  // namespace

void add_complex(Registry& ops) {
  add_complex_arithmetic(ops);
  const auto add_transform = [&](std::string_view name, bool is_inverse, Spectrum spectrum) {
    ops.add_closure(message("{}(Any self, int? n=None, int dim=-1, str? norm=None) -> Any", name), Kind::plain,
                    [=](Call& call) { return along_one_axis(call, is_inverse, spectrum); });
  };
  add_transform("complex::fft_fft", false, Spectrum::whole);
  add_transform("complex::fft_ifft", true, Spectrum::whole);
  add_transform("complex::fft_rfft", false, Spectrum::half_of_result);
  add_transform("complex::fft_irfft", true, Spectrum::half_of_input);
  ops.add("complex::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor[]", [](Call& call) {
    return along_axes(call, false, call.flag(3) ? Spectrum::half_of_result : Spectrum::whole);
  });
  ops.add("complex::_fft_c2c(Any self, int[] dim, int normalization, bool forward) -> Tensor[]",
          [](Call& call) { return along_axes(call, !call.flag(3), Spectrum::whole); });
  ops.add("complex::_fft_c2r(Any self, int[] dim, int normalization, int last_dim_size) -> Tensor",
          [](Call& call) { return along_axes(call, true, Spectrum::half_of_input); });
  ops.add(
      "complex::stft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
      "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None) -> Any",
      short_time_transform);
  for (const auto& [name, level] : {std::pair("aten::hann_window", 0.5), std::pair("aten::hamming_window", 0.54)}) {
    ops.add_closure(with_options(message("{}(int window_length", name)), Kind::plain,
                    [a = level](Call& call) { return raised_cosine(call, true, 1, a); });
    ops.add_closure(with_options(message("{}(int window_length, bool periodic", name)), Kind::plain,
                    [a = level](Call& call) { return raised_cosine(call, call.flag(1), 2, a); });
  }
}

}  // namespace tenfuse::ops
