// Resize, one axis after another. Each has a table of taps, which is in double, and constant if the sizes are.

#include <cmath>

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

/// One axis of a resize.
struct Stretch {
  int axis = 0;
  Size from;
  Size to;
  /// Nothing where it is `to / from`.
  std::optional<double> scale;
  /// The region, in shares of the input.
  double first = 0;
  double last = 1;

  double constant_scale() const {
    if (!scale && !(from.is_constant() && to.is_constant())) fail("this form of Resize needs constant sizes");
    return scale.value_or(static_cast<double>(to.as_constant().value_or(1)) /
                          static_cast<double>(from.as_constant().value_or(1)));
  }
};

class Resizer {
 public:
  explicit Resizer(Node& n)
      : builder_(n.builder()),
        mode_(n.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(n.opset() < 11
                       ? "asymmetric"
                       : n.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(n.opset() < 11
                      ? ""
                      : n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        slope_(n.real("cubic_coeff_a", -0.75)),
        outside_(n.real("extrapolation_value", 0)),
        excludes_outside_(n.flag("exclude_outside")),
        antialiases_(n.flag("antialias")) {}

  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  Array resize(const Array& given, const std::vector<Stretch>& stretches) const {
    const bool picks = mode_ == "nearest";
    Array x = picks ? given : is_float(given.dtype()) ? widened(given) : cast(given, DType::float64);
    Array is_outside;
    // The last axis first, as ATen does it.
    for (auto stretch = stretches.rbegin(); stretch != stretches.rend(); ++stretch) {
      if (stretch->to == stretch->from && stretch->scale.value_or(1) == 1 && stretch->first == 0 && stretch->last == 1)
        continue;
      const Array places = places_of(*stretch);
      x = picks ? pick(x, *stretch, places) : blend(x, *stretch, places);
      if (!crops()) continue;
      const Array misses = along((places < 0) | (places > stretch->from - 1), stretch->axis, x.rank());
      is_outside = is_outside ? is_outside | misses : misses;
    }
    if (is_outside) x = where(is_outside, outside_, x);
    if (!is_float(given.dtype()) && !picks)
      x = clamp(call("aten::round", x), lowest(given.dtype()), highest(given.dtype()));
    return cast(x, given.dtype());
  }

 private:
  Array real(const Size& size) const { return builder_.scalar(DType::float64, size); }

  /// Where in the input each output lies.
  Array places_of(const Stretch& s) const {
    const Array y = cast(builder_.iota(s.to), DType::float64);
    // Multiplying first keeps a tie exact.
    const auto unscaled = [&](const Array& place) {
      if (!s.scale) return place * real(s.from) / real(s.to);
      // A scale is a float, such as 1.1, so the digits beyond a float's would move a whole number off itself.
      return cast(cast(place / *s.scale, DType::float32), DType::float64);
    };
    Array across = y * real(s.from - 1) / real(max(s.to - 1, 1));
    if (transform_ == "asymmetric") return unscaled(y);
    if (transform_ == "align_corners") return across;
    if (transform_ == "tf_half_pixel_for_nn") return unscaled(y + 0.5);
    if (crops()) {
      return where(real(s.to) > 1, across, real(s.from - 1) / 2) * (s.last - s.first) + real(s.from - 1) * s.first;
    }
    const Array centred = unscaled(y + 0.5) - 0.5;
    if (transform_ == "pytorch_half_pixel") return where(real(s.to) > 1, centred, 0);
    return transform_ == "half_pixel" ? centred : centred + (real(s.from) - unscaled(real(s.to))) / 2;
  }

  Array pick(const Array& x, const Stretch& s, const Array& places) const {
    const bool floors = rounding_ == "floor" || (rounding_.empty() && s.scale.value_or(1) >= 1);
    const std::int64_t times =
        (s.to / max(s.from, 1)).as_constant().value_or(s.scale ? std::llround(std::min(*s.scale, 0x1p30)) : 0);
    const bool is_whole = s.from * times == s.to && s.scale.value_or(times) == static_cast<double>(times);
    if (is_whole && (floors ? transform_ == "asymmetric" : transform_ == "half_pixel" && rounding_ != "ceil"))
      return repeat_each(x, s.axis, times);
    const Array nearest = floors                              ? floor(places)
                          : rounding_ == "round_prefer_ceil"  ? floor(places + 0.5)
                          : rounding_ == "round_prefer_floor" ? ceil(places - 0.5)
                                                              : ceil(places);
    return take(x, s.axis, within(nearest, s));
  }

  static Array within(const Array& places, const Stretch& s) {
    return clamp(cast(places, DType::int64), 0, s.from - 1);
  }

  Array filter(const Array& distance) const {
    if (mode_ == "linear") return maximum(1 - distance, 0);
    const Array near = ((slope_ + 2) * distance - (slope_ + 3)) * distance * distance + 1;
    const Array far = ((slope_ * distance - 5 * slope_) * distance + 8 * slope_) * distance - 4 * slope_;
    return where(distance <= 1, near, where(distance < 2, far, 0));
  }

  Array blend(const Array& x, const Stretch& s, const Array& places) const {
    // To antialias, the filter widens as the image shrinks.
    const double narrowing = antialiases_ ? std::min(s.constant_scale(), 1.0) : 1;
    const double radius = std::ceil((mode_ == "cubic" ? 2 : 1) / narrowing);
    if (!(radius >= 1 && radius < 0x1p30)) fail("the scale {} is too small", narrowing);
    const std::int64_t count = 2 * static_cast<std::int64_t>(radius);
    const Array column = unsqueeze(places, 1);
    const Array taps = floor(column) + (cast(builder_.iota(count), DType::float64) + (1 - radius));
    Array weights = filter(call("aten::abs", taps - column) * narrowing);
    if (excludes_outside_) weights = where((taps < 0) | (taps > s.from - 1), 0, weights);
    if (excludes_outside_ || antialiases_) {
      const Array total = sum(weights, {1}, true);
      weights = weights / where(equal(total, 0), 1, total);
    }
    weights = cast(weights, x.dtype());
    const Array sources = within(taps, s);
    constexpr std::int64_t kMostUnrolledTaps = 4;
    if (count > kMostUnrolledTaps) {
      const Array spread = reshape(weights, joined(weights.sizes(), Sizes(x.rank() - s.axis - 1, 1)));
      return sum(take(x, s.axis, sources) * spread, {s.axis + 1});
    }
    Array result;
    for (std::int64_t k = 0; k < count; ++k) {
      const Array term = take(x, s.axis, select(sources, 1, k)) * along(select(weights, 1, k), s.axis, x.rank());
      result = result ? result + term : term;
    }
    return result;
  }

  Builder& builder_;
  std::string_view mode_;
  std::string_view transform_;
  /// Empty before opset 11, which rounds down to enlarge and up to shrink.
  std::string_view rounding_;
  double slope_;
  double outside_;
  bool excludes_outside_;
  bool antialiases_;
};

/// The product is a float's, as in ONNX's shape inference.
Size scaled_size(Builder& builder, const Size& size, double scale) {
  if (!(scale > 0 && scale < 0x1p30)) fail("the scale {} is not valid", scale);
  constexpr std::int64_t kDenominator = 1024;
  if (const double numerator = scale * kDenominator; numerator == std::floor(numerator))
    return size * static_cast<std::int64_t>(numerator) / kDenominator;
  return builder.size_in(cast(builder.scalar(DType::float32, size) * scale, DType::int64), 0);
}

void keep_aspect_ratio(std::vector<Stretch>& stretches, bool is_not_larger) {
  double scale = stretches.at(0).constant_scale();
  for (const Stretch& s : stretches)
    scale = is_not_larger ? std::min(scale, s.constant_scale()) : std::max(scale, s.constant_scale());
  for (Stretch& s : stretches) {
    const double size = scale * static_cast<double>(s.from.constant());
    if (!(size < 0x1p62)) fail("the scale {} is not valid", scale);
    s.scale = scale;
    s.to = std::llround(size);
  }
}

Results resize(Node& n) {
  const Resizer resizer(n);
  const Array x = n[0];
  const bool is_old = n.opset() < 11;
  const Shape axes = n.integers("axes", axes_between(0, x.rank()));
  const std::vector<double> scales = n.has("scales") ? n.reals("scales") : n.constant_reals(is_old ? 1 : 2);
  const Sizes sizes = n.optional(3) ? n.builder().sizes_in(n[3], 0) : Sizes();
  const std::vector<double> region = n.optional(1) && resizer.crops() ? n.constant_reals(1) : std::vector<double>();
  if (axes.empty() || std::ssize(axes) > x.rank() || (sizes.empty() ? scales.size() : sizes.size()) != axes.size() ||
      (!region.empty() && region.size() != 2 * axes.size())) {
    fail("the axes, the region and the scales or sizes do not fit each other and the input");
  }
  std::vector<Stretch> stretches;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    Stretch& s = stretches.emplace_back(Stretch{x.axis(axes[k]), x.size(axes[k])});
    if (sizes.empty()) s.scale = scales[k];
    s.to = sizes.empty() ? scaled_size(n.builder(), s.from, scales[k]) : sizes[k];
    if (!region.empty()) std::tie(s.first, s.last) = std::pair(region[k], region[k + axes.size()]);
  }
  const std::string_view policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty()) keep_aspect_ratio(stretches, policy == "not_larger");
  return resizer.resize(x, stretches);
}

}  // namespace

void add_resize(Meanings& ops) {
  ops.add("Resize", resize);
  ops.add("Upsample", resize);
}

}  // namespace tenfuse::io::onnx
