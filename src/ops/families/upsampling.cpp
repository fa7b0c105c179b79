// Resampling, one spatial axis after another. Positions are computed in float, as eager's are.

#include <bit>
#include <cmath>

#include "ops/convolve.h"
#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/filters.h"
#include "ops/reduce.h"

namespace tenfuse::ops {
namespace {

enum class Filter : std::uint8_t { nearest, nearest_exact, linear, cubic, antialiased_linear, antialiased_cubic };

/// One axis of a resampling.
struct Stretch {
  Size from;
  Size to;
  /// The user's factor, or 0.
  double factor = 0;
  bool align_corners = false;

  /// Input elements for each output element.
  Expr step(DType dtype) const {
    if (align_corners) return select(Expr(to) > 1, cast(dtype, from - 1) / cast(dtype, to - 1), 0);
    return factor > 0 ? constant(dtype, 1 / factor) : cast(dtype, from) / cast(dtype, to);
  }

  /// A table with the input position `value` for each output position `o`, kept within the input.
  Size position(const Sizes& o, const Expr& value, const Size& at) const {
    const Buffer table = pointwise("source", o, clamp(cast(DType::int64, value), 0, from - 1));
    return to_index(table(at), 0, from);
  }
};

/// Whether eager takes its kernel for channels-last or small images. It alone ignores the factor of an axis whose size
/// stays or doubles, and computes positions in float whatever the dtype.
Expr takes_pixel_kernel(const Buffer& x, const Sizes& sizes) {
  constexpr std::int64_t kSmallSides = 128;
  const MemoryFormat format = x.rank() == 4 ? MemoryFormat::channels_last : MemoryFormat::channels_last_3d;
  const Expr by_layout = number_expr(is_contiguous_in(format, x)) & (Expr(x.sizes()[1]) > 3);
  return x.rank() == 4 ? by_layout | (Expr(sizes[0] + sizes[1]) <= kSmallSides) : by_layout;
}

Buffer nearest(const Buffer& x, int axis, const Stretch& stretch, bool exact, const Expr& by_pixels) {
  const Sizes i = axes_for(replaced(x.sizes(), axis, stretch.to));
  const std::int64_t ratio = (stretch.to / stretch.from).as_constant().value_or(0);
  const bool is_whole =
      stretch.from * ratio == stretch.to && (stretch.factor == 0 || stretch.factor == static_cast<double>(ratio));
  // Float arithmetic is exact for a power of two.
  if (is_whole && std::has_single_bit(static_cast<std::uint64_t>(ratio))) {
    return pointwise("upsample", i, x.at(replaced(i, axis, i[axis] / ratio)));
  }
  const Sizes o = axes_for({stretch.to});
  const auto place_in = [&](DType dtype) {
    const Expr place = (cast(dtype, o[0]) + (exact ? 0.5 : 0.0)) * stretch.step(dtype);
    return cast(DType::int64, floor(cast(DType::float32, place)));
  };
  Expr of_pixels = place_in(DType::float32);
  const Expr usual = x.dtype() == DType::float64 ? place_in(DType::float64) : of_pixels;
  for (const int times : {1, 2}) {
    if (!exact) of_pixels = select(eq(Expr(stretch.to), Expr(stretch.from * times)), Expr(o[0] / times), of_pixels);
  }
  const Size source = stretch.position(o, select(by_pixels, of_pixels, usual), i[axis]);
  return pointwise("upsample", i, x.at(replaced(i, axis, source)));
}

Buffer interpolated(const Buffer& x, int axis, const Stretch& stretch, bool cubic) {
  if (!cubic && stretch.to == stretch.from) return x;
  const Sizes o = axes_for({stretch.to});
  // A linear filter ignores the factor of an axis whose size stays.
  const Expr stays = number_expr(!cubic) & eq(Expr(stretch.to), Expr(stretch.from));
  const Expr step = select(stays, 1, stretch.step(x.dtype()));
  const Expr output = cast(x.dtype(), o[0]);
  Expr place = stretch.align_corners ? step * output : fma(step, output + 0.5, -0.5);
  if (!cubic) place = max(place, 0);
  const Expr left = min(floor(place), cast(x.dtype(), stretch.from - 1));
  const Expr t = clamp(place - left, 0, 1);
  const std::vector<Expr> weights = cubic ? cubic_weights(t) : std::vector{1 - t, t};

  const Sizes i = axes_for(replaced(x.sizes(), axis, stretch.to));
  Expr sum;
  int offset = cubic ? -1 : 0;
  for (const Expr& weight : weights) {
    const Expr source = select(stays, left, left + offset++);
    const Expr tap = x.at(replaced(i, axis, stretch.position(o, source, i[axis])));
    const Expr share = pointwise("weight", o, weight)(i[axis]);
    sum = sum.defined() ? fma(tap, share, sum) : tap * share;
  }
  return pointwise("upsample", i, sum);
}

/// As in Pillow: where the image shrinks, the filter widens, and its weights are scaled to add up to 1.
Buffer antialiased(const Buffer& x, int axis, const Stretch& stretch, bool cubic) {
  constexpr double kCubicSlope = -0.5;
  if (stretch.to == stretch.from) return x;
  const DType dtype = x.dtype();
  const int width = cubic ? 4 : 2;
  const Expr stays = eq(Expr(stretch.to), Expr(stretch.from));
  const Expr step = select(stays, 1, stretch.step(dtype));
  const Expr widening = max(step, 1);
  Size most = ceil_div(max(stretch.from, stretch.to) * width, max(stretch.to - (stretch.align_corners ? 1 : 0), 1)) + 1;
  if (stretch.factor > 0) most = max(most, static_cast<std::int64_t>(std::min(width / stretch.factor, 0x1p31)) + 2);

  const Sizes o = axes_for({stretch.to, min(most, stretch.from)});
  const Expr centre = step * (cast(dtype, o[0]) + 0.5);
  const Expr source = max(cast(DType::int64, centre - widening * (width / 2) + 0.5), 0) + Expr(o[1]);
  const Expr is_tap = source < min(cast(DType::int64, centre + widening * (width / 2) + 0.5), Expr(stretch.from));
  const Expr distance = abs((cast(dtype, source) - centre + 0.5) * (1 / widening));
  const Expr far = cubic ? select(distance < 2, cubic_weight(distance, false, kCubicSlope), 0) : constant(dtype, 0);
  const Expr near = cubic ? cubic_weight(distance, true, kCubicSlope) : 1 - distance;
  const Buffer raw = pointwise("filter", o, select(is_tap, select(distance < 1, near, far), 0));
  const Expr total = element(reduced_keeping(raw, {1}, Combine::sum), o);
  const Buffer weights = pointwise("weight", o, select(eq(total, 0), raw.at(o), raw.at(o) / total));
  const Buffer sources = pointwise("source", o, select(is_tap, source, -1));

  const Sizes i = axes_for(replaced(x.sizes(), axis, stretch.to));
  const Sizes r = inner_axes_for({o[1].end()});
  const Expr place = sources(i[axis], r[0]);
  const Expr term = x.at(replaced(i, axis, to_index(max(place, 0), 0, stretch.from))) * weights(i[axis], r[0]);
  return sequential("upsample", i, r, select(place < 0, 0, term), Combine::sum);
}

Size scaled_size(const Call& call, const Size& size, double factor) {
  expect(factor > 0 && factor < 0x1p31, "the scale factor {} is not valid", factor);
  if (factor == std::floor(factor)) return size * static_cast<std::int64_t>(factor);
  if (const auto known = size.as_constant(); known && *known < INT32_MAX)
    return static_cast<std::int64_t>(static_cast<double>(*known) * factor);
  constexpr std::int64_t kDenominator = 1024;
  const double numerator = factor * kDenominator;
  if (numerator != std::floor(numerator)) return call.size_from_data(floor(cast(DType::float64, size) * factor));
  return size * static_cast<std::int64_t>(numerator) / kDenominator;
}

/// The arguments are the input, the output size, `align_corners` unless the filter is a nearest one, and the factors.
Value upsample(const Call& call, int count, Filter filter, bool factors_in_list) {
  const Buffer given = call.tensor(0);
  expect_rank(given, count + 2, "the input");
  const bool picks = filter == Filter::nearest || filter == Filter::nearest_exact;
  if (!picks) expect_float(given);
  const int scales = picks ? 2 : 3;
  Values factors(call.arguments().begin() + scales, call.arguments().end());
  if (factors_in_list) {
    expect(call.is_none(1) != call.is_none(scales), "exactly one of output_size and scale_factors must be given");
    factors = call.is_none(scales) ? Values(count) : call.list(scales);
    expect(std::ssize(factors) == count, "expected {} scale factors, found {}", count, factors.size());
  }

  std::vector<Stretch> stretches;
  Sizes sizes;
  for (int k = 0; k < count; ++k) {
    Stretch stretch{.from = given.sizes()[k + 2], .align_corners = !picks && call.flag(2)};
    if (!factors[k].is_none()) {
      const auto factor = constant_of(number_expr(factors[k]));
      expect(factor.has_value(), "a scale factor must be known when the graph is compiled");
      stretch.factor = *factor;
    }
    stretch.to = call.is_none(1) ? scaled_size(call, stretch.from, stretch.factor)
                                 : per_axis(call, 1, count, 1, "output size")[k];
    call.require_le(1, min(stretch.from, stretch.to), "a size of {} cannot be resampled to {}", stretch.from,
                    stretch.to);
    stretches.push_back(stretch);
    sizes.push_back(stretch.to);
  }
  Buffer x = picks ? given : widened(given);
  for (int k = count - 1; k >= 0; --k) {
    const auto blend = filter >= Filter::antialiased_linear ? antialiased : interpolated;
    x = picks ? nearest(x, k + 2, stretches[k], filter == Filter::nearest_exact, takes_pixel_kernel(given, sizes))
              : blend(x, k + 2, stretches[k], filter == Filter::cubic || filter == Filter::antialiased_cubic);
  }
  return in_format_of(given, converted(x, given.dtype()));
}

void add_filter(Registry& ops, std::string_view name, Filter filter) {
  const int count = rank_in(name);
  constexpr std::string_view kScales[] = {"float? scales=None", "float? scales_h=None, float? scales_w=None",
                                          "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
  const bool picks = filter == Filter::nearest || filter == Filter::nearest_exact;
  const std::string_view corners = picks ? "" : "bool align_corners, ";
  const Kind kind = picks ? Kind::selection : Kind::plain;
  ops.add_closure(
      message("{0}(Tensor self, int[{1}] output_size, {2}{3}) -> Tensor", name, count, corners, kScales[count - 1]),
      kind, [=](Call& call) { return upsample(call, count, filter, false); });
  ops.add_closure(message("{}(Tensor input, int[]? output_size, {}float[]? scale_factors) -> Tensor", name, corners),
                  kind, [=](Call& call) { return upsample(call, count, filter, true); });
}

}  // namespace

void add_upsampling(Registry& ops) {
  for (const char* name : {"aten::upsample_nearest1d", "aten::upsample_nearest2d", "aten::upsample_nearest3d"})
    add_filter(ops, name, Filter::nearest);
  for (const char* name :
       {"aten::_upsample_nearest_exact1d", "aten::_upsample_nearest_exact2d", "aten::_upsample_nearest_exact3d"})
    add_filter(ops, name, Filter::nearest_exact);
  for (const char* name : {"aten::upsample_linear1d", "aten::upsample_bilinear2d", "aten::upsample_trilinear3d"})
    add_filter(ops, name, Filter::linear);
  add_filter(ops, "aten::upsample_bicubic2d", Filter::cubic);
  add_filter(ops, "aten::_upsample_bilinear2d_aa", Filter::antialiased_linear);
  add_filter(ops, "aten::_upsample_bicubic2d_aa", Filter::antialiased_cubic);
}

}  // namespace tenfuse::ops
