// The register tile of a depthwise convolution: neighbouring pixels share their weights, and most of their inputs.
//
//   y[p, c] = sum(r < 3: x[p + r, c] * w[r, c])    =>    for p.o:  vector for c:
//                                                          s0 += x[p, c] * w[0, c]
//                                                          s0 += x[p + 1, c] * w[1, c];  s1 += x[p + 1, c] * w[0, c]
//                                                          ...

#include <algorithm>
#include <tuple>

#include "loops/blocked_sum.h"
#include "lower/schedule/schedule.h"

namespace tenfuse {
namespace {

/// With a row of weights and one input, the sums fit 16 registers.
constexpr std::int64_t kMostPixels = 7;
constexpr std::int64_t kFewestPixels = 4;
constexpr std::int64_t kWidestWindow = 7;

/// The last tile repeats pixels, and each tile loads as much as for two more.
std::int64_t choose_pixels(std::int64_t count) {
  const auto cost = [&](std::int64_t pixels) { return (count + pixels - 1) / pixels * (pixels + 2); };
  std::int64_t best = kFewestPixels;
  for (std::int64_t pixels = best; pixels <= std::min(kMostPixels, count); ++pixels)
    best = cost(pixels) <= cost(best) ? pixels : best;
  return best;
}

}  // namespace

std::optional<IterationDomain> Scheduler::tile_depthwise(const Group& group, const Nest& bound) {
  const auto* product = bound.definition.as<Contraction>();
  if (product == nullptr || product->bytes || bound.buffer.dtype() != DType::float32) return std::nullopt;
  const Expr input = without_cast(product->left);
  Sizes taps = product->inner_axes;
  Substitution units;
  std::erase_if(taps, [&](const Size& tap) {
    if (tap.end() == 1) units.emplace_back(tap, 0);
    return tap.end() == 1;
  });
  const BlockedSum order(*product);
  if (input->op != Op::load || taps.empty() || !is_at_most(taps.back(), kWidestWindow) || !order.positions.empty() ||
      !std::ranges::all_of(extents_of(taps), &Size::is_constant))
    return std::nullopt;

  const auto stride = [&](const Size& var) {
    return stride_of(input->indices[0], var).value_or(0).as_constant().value_or(0);
  };
  const Size tap = taps.back();
  taps.pop_back();
  const bool has_channels = std::ranges::any_of(
      group.vars, [&](const Size& var) { return stride(var) == 1 && provably_le(kCostLanes, var.end()); });
  const auto pixel = std::ranges::find_if(group.vars, [&](const Size& var) {
    return stride(var) > 1 && stride(var) < stride(tap) * tap.end().constant() && !mentions(product->right, var) &&
           var.end().as_constant() >= kFewestPixels;
  });
  if (!has_channels || pixel == group.vars.end()) return std::nullopt;

  const std::int64_t count = choose_pixels(pixel->end().constant());
  const Size tile = Size::symbol(pixel->name(), 0, ceil_div(pixel->end(), count));
  const Size first = min(tile * count, pixel->end() - count);
  std::vector<Buffer> sums;
  std::vector<Stmt> stmts;
  // In the order of their inputs, so that one of those is live at a time. Each sum still takes its taps in order.
  std::vector<std::tuple<std::int64_t, std::int64_t, std::int64_t>> terms;
  for (std::int64_t p = 0; p < count; ++p) {
    sums.push_back(arguments_.local("sum", DType::float32, {}));
    stmts.push_back(make_store(sums.back(), {}, 0));
    for (std::int64_t r = 0; r < tap.end().constant(); ++r)
      terms.emplace_back(p * stride(*pixel) + r * stride(tap), p, r);
  }
  std::ranges::sort(terms);
  std::vector<Stmt> row;
  for (const auto& [offset, p, r] : terms) {
    Substitution place = units;
    place.insert(place.end(), {{*pixel, first + p}, {tap, r}});
    row.push_back(make_store(sums[p], {}, substitute(product->step(product->left, product->right, sums[p]()), place)));
  }
  stmts.push_back(make_loops(taps, make_block(std::move(row))));
  for (std::int64_t p = 0; p < count; ++p)
    stmts.push_back(substitute(flat_body(group, sums[p]()), {{*pixel, first + p}}));

  IterationDomain domain{.vars = group.vars, .body = make_block(std::move(stmts)), .is_one_vector = true};
  domain.vars[pixel - group.vars.begin()] = tile;
  for (const Buffer& sum : sums) domain.body = make_allocate(sum, domain.body);
  return domain;
}

}  // namespace tenfuse
