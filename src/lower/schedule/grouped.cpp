// The register tile of a convolution with narrow groups. A GEMM for each group would fill part of a vector, so the
// groups of 16 channels go side by side, and a shuffle hands each its own input.
//
//   y[p, g, m] = sum(r, c: x[p + r, 4 * g + c] * w[g, m, r, c])
//
//   =>    for p.o, panel:  for r:  line[p, l] = x[p + r, 16 * panel + l]
//                                  unrolled for c, p:  vector for l:
//                                    sums[p, l] += line[p, l / 4 * 4 + c] * packed[panel, r, c, l]

#include <algorithm>

#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "loops/panels.h"
#include "loops/transform.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {
namespace {

constexpr int kPanelChannels = panel_width_for(DType::float32);
/// Each may need a way of the cache.
constexpr int kMostTilePixels = 14;
/// Shuffles keep their inputs and their patterns in registers too. It is also the tile where the width is symbolic.
constexpr int kMostShuffledPixels = 7;

/// The last panel moves inward.
Size first_group_of(const Gemm& gemm) {
  const int per_panel = kPanelChannels / gemm.group_width;
  return min(gemm.panel * per_panel, gemm.batch_axes[0].end() - per_panel);
}

int tile_lanes_for(const Gemm& gemm, const Target& target) { return std::max(target.lanes(), gemm.group_width); }

int choose_tile_pixels(const Gemm& gemm, const Target& target) {
  const int lanes = tile_lanes_for(gemm, target);
  // Besides the sums, a row of weights and a register to work in.
  const int fitting = target.vector_registers() / (lanes / target.lanes()) - 2;
  const int most = std::min(fitting, lanes == gemm.group_width ? kMostTilePixels : kMostShuffledPixels);
  const auto count = gemm.row_axes.back().end().as_constant();
  if (!count) return std::min(most, kMostShuffledPixels);
  // The last tile repeats pixels, and few sums wait for each other.
  const auto cost = [&](int pixels) { return (*count + pixels - 1) / pixels * (std::max(pixels, kSumsInFlight) + 1); };
  int best = 1;
  for (int pixels = 2; pixels <= most && pixels <= *count; ++pixels) best = cost(pixels) < cost(best) ? pixels : best;
  return best;
}

class GroupedEmitter {
 public:
  GroupedEmitter(Scheduler& scheduler, const Group& group, int pixels)
      : scheduler_(scheduler), group_(group), pixels_(pixels) {}

  /// One row of pixels on one panel, where `is_taken` is 1.
  Stmt run(const Size& is_taken) {
    const Buffer sums = arguments_.tile("sums", DType::float32, {pixels_, lanes_});
    const Buffer done = arguments_.local("done", DType::float32, {pixels_, lanes_});
    const auto assign = [&](const Buffer& to, const std::function<Expr(const Size&, const Size&)>& value) {
      return over_tile(pixels_, lanes_, lanes_,
                       [&](const Size& p, const Size& lane) { return make_store(to, {p, lane}, value(p, lane)); });
    };
    const Stmt block =
        make_block({assign(sums, [](const Size&, const Size&) { return 0; }), accumulate(sums),
                    assign(done, [&](const Size& p, const Size& lane) { return done(p, lane) + sums(p, lane); })});
    const Size p = Size::symbol("row", 0, pixels_);
    const Size lane = Size::symbol("lane", 0, lanes_);
    const Stmt epilogue = substitute(scheduler_.flat_body(group_, done(p, lane)), at(p, lane));
    const Stmt start = assign(done, [](const Size&, const Size&) { return kEmptySum; });
    const Stmt task = make_allocate(
        done,
        make_block({with_kind(*as<For>(start), LoopKind::serial), make_loops(order_.blocks, make_allocate(sums, block)),
                    make_for(p, make_for(lane, epilogue, LoopKind::vector, lanes_))}));
    return make_for(part_, with_range({tile_, task}, 0, tile_.end() * is_taken));
  }

 private:
  /// The definition's axes, for a pixel and a lane of the tile.
  Substitution at(const Size& p, const Size& lane) const {
    const Size channel = part_ * lanes_ + lane;
    return {{pixel_, min(tile_ * pixels_, pixel_.end() - pixels_) + p},
            {gemm_.batch_axes[0], first_group_of(gemm_) + channel / width_},
            {bound_.definition.axes[gemm_.column_axis], channel % width_},
            {gemm_.lane, channel}};
  }

  /// The terms of one block.
  Stmt accumulate(const Buffer& sums) {
    const Size& channel = operands_.inner_axes.back();
    const auto multiply_add = [&](const Size& c, const std::function<Expr(const Size&, const Size&)>& left) {
      return over_tile(pixels_, lanes_, lanes_, [&](const Size& p, const Size& lane) {
        const Expr right = substitute(substitute(operands_.right, {{channel, c}}), at(p, lane));
        return make_store(sums, {p, lane}, operands_.step(left(p, lane), right, sums(p, lane)));
      });
    };
    const auto input = [&](const Size& c, const Size& p, const Size& lane) {
      return substitute(substitute(operands_.left, {{channel, c}}), at(p, lane));
    };
    Stmt tap;
    if (lanes_ == width_) {
      const Stmt step = multiply_add(channel, [&](const Size& p, const Size& lane) { return input(channel, p, lane); });
      tap = split({channel, step}, 2, Tail::loop, LoopKind::unrolled).stmt;
    } else {
      const Buffer line = arguments_.local("line", DType::float32, {pixels_, lanes_});
      std::vector<Stmt> steps{over_tile(pixels_, lanes_, lanes_, [&](const Size& p, const Size& lane) {
        return make_store(line, {p, lane}, input(lane % width_, p, lane));
      })};
      for (int c = 0; c < width_; ++c)
        steps.push_back(
            multiply_add(c, [&](const Size& p, const Size& lane) { return line(p, lane / width_ * width_ + c); }));
      tap = make_allocate(line, make_block(std::move(steps)));
    }
    // A block takes all of a group's channels, which are the last of its terms.
    return make_loops({order_.terms.begin(), order_.terms.end() - 1}, substitute(tap, order_.positions));
  }

  Scheduler& scheduler_;
  Arguments& arguments_ = scheduler_.arguments();
  const Group& group_;
  int pixels_;
  Nest bound_ = arguments_.bind(group_.members[0]);
  const Contraction& operands_ = *bound_.definition.as<Contraction>();
  const Gemm& gemm_ = *bound_.gemm;
  BlockedSum order_{operands_};
  int width_ = gemm_.group_width;
  int lanes_ = tile_lanes_for(gemm_, scheduler_.target());
  Size part_ = Size::symbol("part", 0, kPanelChannels / lanes_);
  const Size& pixel_ = gemm_.row_axes.back();
  Size tile_ = Size::symbol("tile", 0, ceil_div(pixel_.end(), pixels_));
};

}  // namespace

bool prepare_grouped(Nest& nest, const AddNest& add) {
  Gemm& gemm = *nest.gemm;
  Contraction& contraction = std::get<Contraction>(nest.definition.form);
  const GemmShape& shape = gemm.shape;
  const std::int64_t width = shape.columns.as_constant().value_or(0);
  if (!shape.is_constant || shape.dtype != DType::float32 || !gemm.selectors.empty() || gemm.batch_axes.size() != 1 ||
      width < 2 || kPanelChannels % width != 0 || !provably_le(kPanelChannels, shape.batches * width) ||
      gemm.row_axes.empty() || contraction.inner_axes.back().end() != width || !BlockedSum(contraction).groups.empty())
    return false;
  const Size& group = gemm.batch_axes[0];
  const Expr& left = contraction.left;
  if (left->op != Op::load || std::ranges::count(left->indices, group * width + contraction.inner_axes.back()) == 0)
    return false;

  gemm.group_width = static_cast<int>(width);
  gemm.panel = Size::symbol("panel", 0, ceil_div(group.end() * width, kPanelChannels));
  gemm.lane = Size::symbol("column", 0, kPanelChannels);
  Sizes vars = contraction.inner_axes;
  vars.insert(vars.begin(), gemm.panel);
  vars.push_back(gemm.lane);
  const Substitution place{{group, first_group_of(gemm) + gemm.lane / width},
                           {nest.definition.axes[gemm.column_axis], gemm.lane % width}};
  auto [packed, load] = extract(nest, vars, substitute(contraction.right, place));
  add(std::move(packed), contiguous_strides(extents_of(vars)));
  contraction.right = load;
  return true;
}

Scheduled schedule_grouped(Scheduler& scheduler, const Group& group) {
  const Gemm& gemm = *group.first().gemm;
  const int pixels = choose_tile_pixels(gemm, scheduler.target());
  const Size is_narrow = whether_at_most(gemm.row_axes.back().end(), pixels - 1);
  Stmt task = GroupedEmitter(scheduler, group, pixels).run(1 - is_narrow);
  if (is_narrow != 0) task = make_block({task, GroupedEmitter(scheduler, group, 1).run(is_narrow)});
  Sizes vars = gemm.row_axes;
  vars.back() = gemm.panel;
  const Size work = work_of(gemm.shape.rows * gemm.panel.end() * kPanelChannels * gemm.shape.depth, kOpCycles);
  return {may_use_threads(work) ? make_parallel(vars, task, 1) : make_loops(vars, task), work};
}

}  // namespace tenfuse
