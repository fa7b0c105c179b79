// Winograd's minimal filtering (Lavin and Gray, 2015). Along one axis, two outputs take four products in place of six:
//
//   m0 = (d0 - d2) * g0                    m2 = (d1 - d2) * (g1 - (g0 + g2)) / 2      y0 = m0 + (m1 + m2)
//   m1 = (d1 + d2) * (g1 + (g0 + g2)) / 2  m3 = (d1 - d3) * -g2                       y1 = m3 + (m1 - m2)
//
// On two axes that is 16 products for 36, and each is a GEMM over the channels. Larger tiles would save more, but they
// err more than a direct sum, and let a pixel's rounding error into outputs that do not read it.

#include "ops/winograd.h"

#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

constexpr int kTileOutputs = 2;
constexpr int kTileProducts = 4;
constexpr int kKernelSide = 3;

/// The values along one axis.
using Line = std::function<Expr(const Size&)>;
using Transform = Expr (*)(const Line& line, const Size& place);

// Each is one formula for all places, so that its loops need no copy of their body for each.

Expr sign_of(const Expr& is_positive) {
  return select(is_positive, constant(DType::float32, 1), constant(DType::float32, -1));
}

Expr transform_input(const Line& d, const Size& m) { return fma(sign_of(eq(Expr(m), 1)), d(max(m, 2)), d(min(m, 1))); }

Expr transform_weight(const Line& g, const Size& m) {
  const Expr first = g(0);
  const Expr last = g(2);
  const Expr inner = fma(sign_of(eq(Expr(m), 1)), first + last, g(1)) * 0.5;
  return select(eq(Expr(m), 0), first, select(eq(Expr(m), 3), -last, inner));
}

Expr transform_output(const Line& m, const Size& y) { return m(y * 3) + fma(sign_of(eq(Expr(y), 0)), m(2), m(1)); }

/// Along the rows, and then down the columns.
Expr on_both_axes(Transform transform, const std::function<Expr(const Size&, const Size&)>& value, const Size& row,
                  const Size& column) {
  return transform([&](const Size& r) { return transform([&](const Size& c) { return value(r, c); }, column); }, row);
}

/// The sums of products, as [image, row of tiles, 4, 4, column of tiles, channel]. In that order a row of tiles is one
/// stretch of memory, and so are the rows of a GEMM's tile.
Buffer multiply_tiles(const Buffer& input, const Buffer& weight, const Size& rows, const Size& columns) {
  const Sizes w = axes_for({weight.sizes()[0], weight.sizes()[1], kTileProducts, kTileProducts});
  const auto tap = [&](const Size& r, const Size& c) { return weight(w[0], w[1], r, c); };
  const Buffer kernel = pointwise("winograd_weight", w, on_both_axes(transform_weight, tap, w[2], w[3]));

  const Sizes tiles = {input.sizes()[0], rows, kTileProducts, kTileProducts, columns};
  const Sizes t = axes_for(joined(tiles, {weight.sizes()[1]}));
  const auto pixel = [&](const Size& r, const Size& c) {
    return input(t[0], t[5], t[1] * kTileOutputs + r, t[4] * kTileOutputs + c);
  };
  const Buffer image = pointwise("winograd_input", t, on_both_axes(transform_input, pixel, t[2], t[3]));

  const Sizes i = axes_for(joined(tiles, {weight.sizes()[0]}));
  const Sizes r = inner_axes_for({weight.sizes()[1]});
  return contracted("winograd", contraction(i, r, image.at(replaced(i, 5, r[0])), kernel(i[5], r[0], i[2], i[3])));
}

/// The transforms subtract an infinity from itself, and can overflow. So a pixel with a result that is not finite is
/// summed again, directly. For the other pixels these loops are empty.
Buffer with_direct_sums(const Buffer& sums, const Buffer& input, const Buffer& weight) {
  const Sizes pixel = axes_for(sums.sizes());
  const Buffer is_special = pointwise("special", pixel, cast(DType::int32, ~(abs(sums.at(pixel)) < kInfinity)));
  const Buffer any = reduced(is_special, {3}, Combine::maximum);
  const Size count = to_index(any.at(part(pixel, 0, 3)), 0, 2);
  const Sizes r = inner_axes_for({count, kKernelSide, kKernelSide, weight.sizes()[1]});
  const Expr term = input(pixel[0], r[3], pixel[1] + r[1], pixel[2] + r[2]) * weight(pixel[3], r[3], r[1], r[2]);
  const Buffer direct = sequential("direct", pixel, r, term, Combine::sum);
  return pointwise("convolution", pixel, select(ne(is_special.at(pixel), 0), direct.at(pixel), sums.at(pixel)));
}

}  // namespace

Buffer convolve_winograd(const Call& call, const Buffer& x, const Buffer& weight, const Sizes& padding) {
  expect_rank(x, 4, "the input");
  expect(x.dtype() == DType::float32 && weight.dtype() == DType::float32, "the operands must be float32");
  expect_rank(weight, 4, "the weight");
  call.require_sizes(weight, {weight.sizes()[0], x.sizes()[1], kKernelSide, kKernelSide}, "the weight");
  // The sums are [image, row, column, channel].
  Sizes sizes = {x.sizes()[0]};
  Sizes after = {0, 0};
  for (int k = 0; k < 2; ++k) {
    sizes.push_back(x.sizes()[k + 2] + padding[k] * 2 - (kKernelSide - 1));
    call.require_le(1, sizes.back(), "the kernel is larger than an input of sizes {} with the padding {}", x.sizes(),
                    padding);
    after.push_back(padding[k] + sizes.back() % kTileOutputs);
  }
  sizes.push_back(weight.sizes()[0]);
  const Buffer input = padded(x, joined({0, 0}, padding), after, constant(x.dtype(), 0));
  const Buffer products =
      multiply_tiles(input, weight, ceil_div(sizes[1], kTileOutputs), ceil_div(sizes[2], kTileOutputs));

  const Sizes i = axes_for(sizes);
  const auto product_at = [&](const Size& r, const Size& c) {
    return products(i[0], i[1] / kTileOutputs, r, c, i[2] / kTileOutputs, i[3]);
  };
  const Expr sum = on_both_axes(transform_output, product_at, i[1] % kTileOutputs, i[2] % kTileOutputs);
  return permute(with_direct_sums(pointwise("winograd_output", i, sum), input, weight), {0, 3, 1, 2});
}

}  // namespace tenfuse::ops
