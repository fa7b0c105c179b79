#include "lower/fuse/bands.h"

#include <algorithm>
#include <cmath>

#include "core/layout.h"

namespace tenfuse {
namespace {

/// It leaves room for the weights in a small second-level cache.
constexpr double kBandBytes = 384 << 10;
/// What a store and a load of a byte cost beyond that cache.
constexpr double kByteCycles = 0.15;
/// A tile's epilogue and stores, as so many steps along the depth.
constexpr double kEpilogueSteps = 16;
constexpr std::int64_t kLongestBand = 256;

Expr only_load_of(const Nest& nest) {
  std::vector<Expr> loads;
  for_each_load(nest, [&](const Expr& load) { loads.push_back(load); });
  return loads.size() == 1 ? loads[0] : Expr();
}

/// Fills in where `halo.var` reads along `halo.axis`. Returns false unless that is a window within `size`.
bool measure_window(Halo& halo, const Group& source, const Group& reader, const Size& size) {
  bool regular = true;
  bool is_first = true;
  for_each_read(reader, source, [&](const Member&, const Sizes& indices) {
    const std::int64_t scale = stride_of(indices[halo.axis], halo.var).value_or(0).as_constant().value_or(0);
    const Size offset = indices[halo.axis] - halo.var * scale;
    const auto [low, high] = interval_of(offset);
    regular &= scale > 0 && (is_first || scale == halo.scale) && !has_opaque(offset) && low >= 0 &&
               high < kLongestBand &&
               std::ranges::none_of(reader.vars, [&](const Size& var) { return mentions(offset, var); });
    halo.scale = scale;
    halo.low = is_first ? low : std::min(halo.low, low);
    halo.high = is_first ? high : std::max(halo.high, high);
    is_first = false;
  });
  if (!regular || is_first) return false;
  // A block has one index of a symbolic axis.
  if (!size.is_constant()) return halo.scale == 1 && halo.high == 0 && halo.var.end() == size && size == halo.row.end();
  return halo.var.end().is_constant() && provably_lt((halo.var.end() - 1) * halo.scale + halo.high, size);
}

}  // namespace

bool is_pad_of(const Group& group, const Buffer& result) {
  const Nest& nest = group.first();
  if (group.kind != Group::Kind::flat || group.members.size() != 1 || !nest.is_pointwise()) return false;
  const Expr load = only_load_of(nest);
  if (!load.defined() || load->buffer != result || result.rank() != nest.buffer.rank()) return false;
  // The part of each axis where the load is chosen.
  const Sizes& axes = nest.definition.axes;
  Sizes begin(axes.size());
  Sizes end = nest.buffer.sizes();
  const auto is_constant = [](const Expr& x) { return x->op == Op::constant; };
  for (Expr value = nest.value(); value.node() != load.node();) {
    if (value->op != Op::cases) return false;
    const auto axis = std::ranges::find(axes, value->indices[0]) - axes.begin();
    const auto chosen = std::ranges::find_if_not(value->operands, is_constant);
    if (axis == std::ssize(axes) || !std::all_of(chosen + 1, value->operands.end(), is_constant)) return false;
    const auto k = chosen - value->operands.begin();
    if (k > 0) begin[axis] = max(begin[axis], value->indices[k]);
    if (k + 1 < std::ssize(value->operands)) end[axis] = min(end[axis], value->indices[k + 1]);
    value = Expr(*chosen);
  }
  for (int axis = 0; axis < result.rank(); ++axis) {
    const Size& size = result.sizes()[axis];
    const bool is_whole = nest.buffer.sizes()[axis] == size;
    if (!begin[axis].is_constant() || end[axis] - begin[axis] != size || (size == 1 && !is_whole) ||
        (size != 1 && load->indices[axis] != axes[axis] - begin[axis]))
      return false;
  }
  return true;
}

std::vector<Halo> find_halos(const Group& gemm, const Member& result, const Group* pad, const Group& reader) {
  const Buffer& unpadded = result.nest->buffer;
  const Sizes& sizes = (pad != nullptr ? pad->first().buffer : unpadded).sizes();
  Sizes others = sizes;
  std::vector<Halo> halos;
  for (const Size& row : gemm.first().gemm->row_axes) {
    Halo halo{.row = row, .axis = static_cast<int>(std::ranges::find(result.indices, row) - result.indices.begin())};
    if (halo.axis == unpadded.rank()) return {};
    const bool is_found = std::ranges::any_of(reader.vars, [&](const Size& var) {
      halo.var = var;
      return std::ranges::count(halos, var, &Halo::var) == 0 &&
             measure_window(halo, pad != nullptr ? *pad : gemm, reader, sizes[halo.axis]);
    });
    const auto padding = (sizes[halo.axis] - row.end()).as_constant();
    if (!is_found || !padding) return {};
    if (*padding > 0) {
      halo.before =
          (pad->first().definition.axes[halo.axis] - only_load_of(pad->first())->indices[halo.axis]).constant();
      halo.after = *padding - halo.before;
    }
    others[halo.axis] = row.end();
    halos.push_back(halo);
  }
  return others == unpadded.sizes() ? halos : std::vector<Halo>();
}

std::optional<Shape> choose_band(const Gemm& gemm, const Buffer& result, const std::vector<Halo>& halos,
                                 const Target& target) {
  // A symbolic extent may be 1.
  double rows = 1;
  Sizes row_sizes = result.sizes();
  for (const Halo& halo : halos) {
    rows *= estimate(halo.row.end().as_constant().value_or(1));
    row_sizes[halo.axis] = 1;
  }
  const double row_bytes = estimate(product(row_sizes)) * size_of(result.dtype());
  const double row_cycles =
      estimate(product(row_sizes)) * (estimate(gemm.shape.depth) + kEpilogueSteps) / (2 * target.lanes());
  if (rows * row_bytes < 2 * kBandBytes) return std::nullopt;
  double least = rows * (row_cycles + row_bytes * kByteCycles);
  std::optional<Shape> best;
  Shape block(halos.size(), 1);
  // From the innermost axis, with the rows of a block, the blocks, and the reader's points over those that it has.
  const std::function<void(std::size_t, std::int64_t, double, double)> extend = [&](std::size_t axes, std::int64_t own,
                                                                                    double blocks, double repeats) {
    if (axes == 0) {
      const double cost = blocks * static_cast<double>(own + kTileRows) * row_cycles * repeats;
      if (own >= kFewestBlockRows && blocks >= kFewestBlocks && cost < least)
        std::tie(best, least) = std::pair(block, cost);
      return;
    }
    const Halo& halo = halos[axes - 1];
    const std::int64_t whole = halo.var.end().as_constant().value_or(1);
    for (std::int64_t count = 1; count <= std::min(whole, kLongestBand); ++count) {
      if (static_cast<double>(own * halo.span(count)) * row_bytes > kBandBytes) break;
      const std::int64_t pieces = (whole + count - 1) / count;
      if (count > 1 && pieces == (whole + count - 2) / (count - 1)) continue;
      block[axes - 1] = count;
      extend(axes - 1, own * halo.rows(count), blocks * static_cast<double>(pieces),
             repeats * static_cast<double>(pieces * count) / static_cast<double>(whole));
    }
  };
  extend(halos.size(), 1, 1, 1);
  return best;
}

}  // namespace tenfuse
