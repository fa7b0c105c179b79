// Reading an image between its pixels, at places that a tensor gives.

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/filters.h"
#include "ops/indices.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// In the order of PyTorch's codes.
enum class Interpolation : std::uint8_t { linear, nearest, cubic };
enum class Outside : std::uint8_t { zeros, border, reflection };

/// A pixel along one axis. Where it is outside, its index is still safe to read.
struct Tap {
  Expr index;
  Expr is_inside;
  Expr weight;
};

class GridAxis {
 public:
  GridAxis(const Size& size, DType dtype, Outside outside, bool aligns_corners)
      : size_(size), extent_(cast(dtype, size)), outside_(outside), aligns_corners_(aligns_corners) {}

  /// For a coordinate that runs from -1 to 1 across the image.
  std::vector<Tap> taps(const Expr& coordinate, Interpolation how) const {
    const Expr place =
        aligns_corners_ ? (coordinate + 1) * ((extent_ - 1) / 2) : fma(coordinate + 1, extent_ / 2, -0.5);
    if (how == Interpolation::nearest) return {tap(round(folded(place)), cast(place.dtype(), 1))};
    const Expr at = how == Interpolation::linear ? folded(place) : place;
    const Expr left = floor(at);
    const Expr t = at - left;
    if (how == Interpolation::linear) return {tap(left, 1 - t), tap(left + 1, t)};
    std::vector<Tap> taps;
    for (const Expr& weight : cubic_weights(t)) taps.push_back(tap(folded(left + (std::ssize(taps) - 1)), weight));
    return taps;
  }

 private:
  Expr folded(Expr place) const {
    if (outside_ == Outside::zeros) return place;
    if (outside_ == Outside::reflection) {
      const double margin = aligns_corners_ ? 0 : 0.5;
      const Expr period = (aligns_corners_ ? extent_ - 1 : extent_) * 2;
      const Expr distance = abs(place + margin);
      const Expr rest = distance - trunc(distance / period) * period;
      place = min(rest, period - rest) - margin;
    }
    return min(max(place, 0), extent_ - 1);
  }

  Tap tap(const Expr& place, const Expr& weight) const {
    const Expr index = cast(DType::int32, place);
    const Expr is_inside = (index >= 0) & (index < cast(DType::int32, size_));
    return {select(is_inside, index, 0), is_inside, weight};
  }

  Size size_;
  Expr extent_;
  Outside outside_;
  bool aligns_corners_;
};

Value grid_sample(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer grid = call.tensor(1);
  const int count = x.rank() - 2;
  expect_float(x);
  expect_same_dtype(x, grid);
  expect((count == 2 || count == 3) && grid.rank() == x.rank(), "a grid of sizes {} does not fit an input of sizes {}",
         grid.sizes(), x.sizes());
  const Sizes points = joined({x.sizes()[0]}, part(grid.sizes(), 1, count + 1));
  call.require_sizes(grid, joined(points, {count}), "the grid");
  expect(
      call.integer(2) >= 0 && call.integer(2) <= (count == 2 ? 2 : 1) && call.integer(3) >= 0 && call.integer(3) <= 2,
      "there is no such mode");
  const Sizes p = axes_for(points);
  const Sizes i = axes_for(inserted(points, 1, x.sizes()[1]));
  // The channels share what is computed for a point.
  const auto shared = [&](const char* name, const Expr& value) { return pointwise(name, p, value).at(erased(i, 1)); };

  std::vector<std::vector<Tap>> taps;
  for (int axis = 0; axis < count; ++axis) {
    const Size& size = x.sizes()[axis + 2];
    call.require_le(0, min(size - 1, INT32_MAX - size), "an input of sizes {} is empty, or too large", x.sizes());
    const GridAxis along(size, math_dtype(x.dtype()), static_cast<Outside>(call.integer(3)), call.flag(4));
    taps.push_back(
        along.taps(widen(grid.at(joined(p, {count - 1 - axis}))), static_cast<Interpolation>(call.integer(2))));
    for (Tap& tap : taps.back())
      tap = {shared("index", tap.index), shared("inside", tap.is_inside), shared("weight", tap.weight)};
  }
  const std::function<Expr(const Sizes&, const Expr&)> blend = [&](const Sizes& source, const Expr& is_inside) {
    if (std::ssize(source) == x.rank()) return select(is_inside, widen(x.at(source)), 0);
    Expr sum;
    for (const Tap& tap : taps[source.size() - 2]) {
      const Expr value =
          blend(joined(source, {to_index(tap.index, 0, x.sizes()[source.size()])}), is_inside & tap.is_inside);
      sum = sum.defined() ? fma(value, tap.weight, sum) : value * tap.weight;
    }
    return sum;
  };
  return pointwise("grid_sample", i, cast(x.dtype(), blend({i[0], i[1]}, number_expr(true))));
}

/// One axis of the regions of `roi_align`, which is 0 for the height.
class RegionAxis {
 public:
  RegionAxis(const Call& call, const Buffer& regions, int axis) : size_(call.tensor(0).sizes()[axis + 2]) {
    const DType dtype = regions.dtype();
    const Sizes k = axes_for({regions.sizes()[0]});
    const auto edge = [&](int column) {
      return regions(k[0], column - axis) * call.number(2, dtype) - (call.flag(6) ? 0.5 : 0.0);
    };
    const Expr length = call.flag(6) ? edge(4) - edge(2) : max(edge(4) - edge(2), 1);
    const Expr bin = length / cast(dtype, call.size(3 + axis));
    const Expr samples = call.integer(5) > 0 ? constant(DType::int32, static_cast<double>(call.integer(5)))
                                             : max(cast(DType::int32, ceil(bin)), 0);
    start_ = pointwise("start", k, edge(2));
    bin_ = pointwise("bin", k, bin);
    samples_ = pointwise("samples", k, samples);
    if (call.integer(5) > 0) fixed_samples_ = call.size(5);
  }

  Size samples(const Size& region) const { return fixed_samples_.value_or(to_index(samples_(region), 0)); }

  std::array<Tap, 2> taps(const Size& region, const Size& bin, const Size& sample) const {
    const DType dtype = bin_.dtype();
    const Expr place = start_(region) + cast(dtype, bin) * bin_(region) +
                       (cast(dtype, sample) + 0.5) * bin_(region) / cast(dtype, samples_(region));
    const Expr is_inside = (place >= -1) & (place <= cast(dtype, size_));
    const Expr at = min(max(place, 0), cast(dtype, size_ - 1));
    const Expr low = min(cast(DType::int64, at), Expr(size_ - 1));
    return {Tap{low, is_inside, 1 - (at - floor(at))}, Tap{min(low + 1, Expr(size_ - 1)), is_inside, at - floor(at)}};
  }

 private:
  Size size_;
  Buffer start_;
  Buffer bin_;
  Buffer samples_;
  std::optional<Size> fixed_samples_;
};

Value roi_align(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer regions = call.tensor(1);
  expect_float(x);
  expect_same_dtype(x, regions);
  expect_rank(x, 4, "the input");
  expect_rank(regions, 2, "the regions");
  call.require_sizes(regions, {regions.sizes()[0], 5}, "the regions");
  call.require_le(1, min(min(x.sizes()[2], x.sizes()[3]), min(call.size(3), call.size(4))),
                  "the input and the result must have pixels");
  const RegionAxis down(call, widened(regions), 0);
  const RegionAxis across(call, widened(regions), 1);
  const Indices images(call, converted(select(regions, 1, 0), DType::int64), x.sizes()[0]);

  const Sizes i = axes_for({regions.sizes()[0], x.sizes()[1], call.size(3), call.size(4)});
  const Sizes r = inner_axes_for({down.samples(i[0]), across.samples(i[0])});
  Expr sample = constant(math_dtype(x.dtype()), 0);
  Expr is_inside;
  for (const Tap& row : down.taps(i[0], i[2], r[0])) {
    for (const Tap& column : across.taps(i[0], i[3], r[1])) {
      const Expr pixel =
          x(images.at({i[0]}), i[1], to_index(row.index, 0, x.sizes()[2]), to_index(column.index, 0, x.sizes()[3]));
      sample = fma(row.weight * column.weight, widen(pixel), sample);
      is_inside = row.is_inside & column.is_inside;
    }
  }
  const Buffer sums = sequential("region_sum", i, r, select(is_inside, sample, 0), Combine::sum);
  return pointwise("roi_align", i, cast(x.dtype(), sums.at(i) / cast(sums.dtype(), max(r[0].end() * r[1].end(), 1))));
}

}  // namespace

void add_sampling(Registry& ops) {
  for (const char* name : {"aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d"})
    ops.add(
        message("{}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) -> Tensor",
                name),
        grid_sample);
  ops.add(
      "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, "
      "int sampling_ratio, bool aligned) -> Tensor",
      roi_align);
}

}  // namespace tenfuse::ops
