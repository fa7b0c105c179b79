#include "lower/schedule/gemm.h"

#include <algorithm>
#include <cmath>

#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "loops/transform.h"

namespace tenfuse {
namespace {

/// The rows of `value` that one task reads for each panel should stay in the second-level cache.
constexpr double kRowBlockBytes = 192 * 1024;
/// But each block of rows reads all of `factor` again, so a block is never very small.
constexpr std::int64_t kMinTilesPerBlock = 12;

class ContractionScheduler {
 public:
  ContractionScheduler(Scheduler& scheduler, const Group& group)
      : scheduler_(scheduler),
        arguments_(scheduler.arguments()),
        group_(group),
        bound_(arguments_.bind(group.members[0])),
        tiling_(*bound_.tiling),
        dtype_(bound_.buffer.dtype()),
        order_(bound_.definition.inner_axes, dtype_) {
    for (const int axis : tiling_.row_axes) row_vars_.push_back(bound_.definition.axes[axis]);
    rows_ = product(extents_of(row_vars_));
  }

  Scheduled run() {
    const Definition& definition = bound_.definition;
    const Size depth = product(extents_of(definition.inner_axes));
    const Size tiles = ceil_div(rows_, tiling_.rows);
    const std::int64_t per_block = tiles_per_block_ = tiles_per_block(tiles, estimate(depth));
    const Size block = Size::symbol("block", 0, ceil_div(tiles, per_block));
    tile_ = Size::symbol("tile", 0, min(tiles - block * per_block, per_block));

    Expr factor = definition.factor;
    Stmt task;
    if (tiling_.packing == Tiling::Packing::panel) {
      const Buffer panel = arguments_.local("panel", dtype_, {depth * tiling_.lanes});
      const Size position =
          ravel(definition.inner_axes, extents_of(definition.inner_axes)) * tiling_.lanes + tiling_.lane;
      IterationDomain pack{definition.inner_axes, make_store(panel, {position}, factor)};
      pack.vars.push_back(tiling_.lane);
      const Stmt multiply = make_for(tile_, compute_tile(block * per_block + tile_, panel(position)));
      task = make_allocate(panel, make_block({scheduler_.loops_for(std::move(pack)), multiply}));
    } else {
      task = make_for(tile_, compute_tile(block * per_block + tile_, factor));
    }

    Sizes vars;
    for (const int axis : tiling_.batch_axes) vars.push_back(definition.axes[axis]);
    vars.insert(vars.end(), {block, tiling_.panel});
    // A single row is bound by loading `factor`, and many rows by two FMAs a cycle.
    const Size work = work_of(product(extents_of(vars)) / block.end() * tiling_.lanes * depth * (rows_ + 3), 0.5);
    Stmt nest = make_loops(vars, task);
    if (!provably_lt(work, 2 * kWorkPerThread)) {
      nest = with_kind(*as<For>(flatten(*as<For>(nest), static_cast<int>(vars.size()))), LoopKind::parallel);
    }
    return {nest, work};
  }

 private:
  std::int64_t tiles_per_block(const Size& tiles, double depth) const {
    const auto fitting = static_cast<std::int64_t>(kRowBlockBytes / (depth * size_of(dtype_) * tiling_.rows));
    // Packing a panel again for each block costs as much as a few tiles.
    std::int64_t least = tiling_.packing == Tiling::Packing::panel ? 4 * kMinTilesPerBlock : kMinTilesPerBlock;
    // With many blocks `factor` is in the last-level cache for all but the first, and the rows matter more.
    if (tiling_.packing == Tiling::Packing::whole && provably_lt(64, tiles)) least = 8;
    const std::int64_t most = std::clamp<std::int64_t>(fitting, least, 64);
    if (!tiles.is_constant()) return most;
    const std::int64_t count = std::max<std::int64_t>(tiles.constant(), 1);
    std::int64_t blocks = (count + most - 1) / most;
    // Threads take equal numbers of tasks, so few panels need an even number of equal blocks.
    const std::int64_t panels = tiling_.panel.end().as_constant().value_or(16);
    if (panels < 16 && count >= 4) {
      blocks = std::max(blocks, 8 / std::max<std::int64_t>(panels, 1));
      if (panels % 2 != 0) blocks += blocks % 2;
      blocks = std::min(blocks, count);
    }
    return (count + blocks - 1) / std::max<std::int64_t>(blocks, 1);
  }

  Substitution at_row(const Size& row) const { return zip(row_vars_, unravel(row, extents_of(row_vars_))); }

  /// The terms of one block.
  Stmt accumulate(const Buffer& sums, const std::function<Size(const Size&)>& row_of, const Expr& factor,
                  const Size& width) const {
    const Definition& definition = bound_.definition;
    // Lanes past the last column read padding, where there is some.
    Stmt step = over_tile(tiling_.rows, tiling_.lanes, width, [&](const Size& row, const Size& lane) {
      const Expr value = substitute(definition.value, at_row(row_of(row)));
      return make_store(sums, {row, lane}, fma(value, substitute(factor, {{tiling_.lane, lane}}), sums(row, lane)));
    });
    IterationDomain inner{order_.terms, substitute(step, order_.positions)};
    std::erase_if(inner.vars, [&](const Size& var) {
      if (var.end() == 1) inner.body = substitute(inner.body, {{var, 0}});
      return var.end() == 1;
    });
    if (inner.vars.empty()) return inner.body;
    collapse(inner);
    step = inner.body;
    const Size innermost = inner.vars.back();
    const Sizes outer(inner.vars.begin(), inner.vars.end() - 1);
    const std::int64_t extent = innermost.end().as_constant().value_or(Size::kUnbounded);
    if (extent <= 4) return make_loops(outer, make_for(innermost, step, LoopKind::unrolled));
    // An unpacked factor may lie along the inner axis, and is then transposed four steps at a time.
    const bool unpacked = tiling_.packing == Tiling::Packing::none;
    if (!unpacked && innermost.end() % 2 != 0) return make_loops(inner.vars, step);
    const Split steps = split({innermost, step}, unpacked ? 4 : 2, Tail::loop, LoopKind::unrolled);
    const Size position = substitute(ravel(definition.inner_axes, extents_of(definition.inner_axes)), order_.positions);
    const Size taken = substitute(position, zip(order_.terms, Sizes(order_.terms.size()))) +
                       ravel(outer, extents_of(outer)) * innermost.end() + steps.outer * 2;
    return make_loops(outer, rewrite_loops(steps.stmt, steps.outer.name(), [&](const For& loop) {
                        return make_for(loop.var, make_block({fetch_next_panel(taken), loop.body}));
                      }));
  }

  /// The first tile on a panel would wait for memory, so the tiles on the one before each fetch a share of it.
  /// `taken` counts the steps along the inner axes, and is even.
  Stmt fetch_next_panel(const Size& taken) const {
    const Definition& definition = bound_.definition;
    const Expr& load = definition.factor->op == Op::cast ? definition.factor->operands[0] : definition.factor;
    const Size depth = product(extents_of(definition.inner_axes));
    if (tiling_.packing == Tiling::Packing::none || load->op != Op::load || has_opaque(load->indices[0]) ||
        tiles_per_block_ < 2 || tiling_.panel.end() == 1) {
      return make_block({});
    }
    const auto at = [&](const Size& step, const Size& lane) {
      Substitution place = zip(definition.inner_axes, unravel(step, extents_of(definition.inner_axes)));
      place.emplace_back(tiling_.lane, lane);
      return substitute(load->indices[0], place);
    };
    const auto fetch = [&](const Size& index) { return make_stmt({Prefetch{load->buffer, index}}); };
    if (tiling_.packing == Tiling::Packing::whole) {
      return fetch(at(0, 0) + depth * tiling_.lanes +
                   (tile_ * depth + taken) * ceil_div(tiling_.lanes, tiles_per_block_));
    }
    if (definition.inner_axes.size() > 1) return make_block({});
    return make_block(
        {fetch(at(taken, tile_ * 2 + tiling_.lanes)), fetch(at(taken + 1, tile_ * 2 + tiling_.lanes + 1))});
  }

  /// Fills `done`. A block is summed in registers, and the levels above it on the stack.
  Stmt multiply(const Buffer& done, const std::function<Size(const Size&)>& row_of, const Expr& factor,
                const Size& width) {
    const auto assign = [&](const Buffer& to, const std::function<Expr(const Size&, const Size&)>& value) {
      return over_tile(tiling_.rows, tiling_.lanes, tiling_.lanes, [&](const Size& row, const Size& lane) {
        return make_store(to, {row, lane}, value(row, lane));
      });
    };
    const auto fill = [&](const Buffer& to, double value) {
      return assign(to, [&](const Size&, const Size&) { return value; });
    };
    // A loop over the rows keeps these tiles out of the registers.
    const auto rolled = [](const Stmt& tile) { return with_kind(*as<For>(tile), LoopKind::serial); };
    const auto add = [&](const Buffer& to, const Buffer& from) {
      return assign(to, [&](const Size& row, const Size& lane) { return to(row, lane) + from(row, lane); });
    };

    const Buffer sums = arguments_.local("sums", dtype_, done.sizes());
    const auto block = [&](const Stmt& keep) {
      return make_allocate(sums, make_block({fill(sums, 0), accumulate(sums, row_of, factor, width), keep}));
    };
    if (order_.blocks.empty() && order_.groups.empty()) return block(assign(done, sums));
    const auto group = [&](const Buffer& total) {
      return make_block({rolled(fill(total, kEmptySum)), make_loops(order_.blocks, block(add(total, sums)))});
    };
    if (order_.groups.empty()) return group(done);
    const Buffer partial = arguments_.local("group", dtype_, done.sizes());
    const Stmt add_group = make_allocate(partial, make_block({group(partial), rolled(add(done, partial))}));
    return make_block({rolled(fill(done, kEmptySum)), make_loops(order_.groups, add_group)});
  }

  Stmt compute_tile(const Size& tile, const Expr& factor) {
    const int height = tiling_.rows;
    // With a constant count the last tile moves inward. Otherwise it reads the last row again and stores fewer.
    const bool whole = rows_.is_constant();
    const Size first = whole ? min(tile * height, rows_ - height) : tile * height;
    const auto row_of = [&](const Size& row) { return whole ? first + row : min(first + row, rows_ - 1); };
    const bool padded = tiling_.packing == Tiling::Packing::whole;
    const Size width = padded && !tiling_.lane.end().is_constant() ? Size(tiling_.lanes) : tiling_.lane.end();

    const Buffer done = arguments_.local("done", dtype_, {height, tiling_.lanes});
    // The epilogue is compiled once, as a loop over the rows, which needs the sums in memory.
    const Size row = Size::symbol("row", 0, whole ? Size(height) : min(rows_ - first, height));
    Substitution place = at_row(first + row);
    place.emplace_back(bound_.definition.axes[tiling_.column_axis], tiling_.first_column + tiling_.lane);
    const Stmt epilogue = substitute(scheduler_.flat_body(group_, done(row, tiling_.lane)), place);
    const int lanes = scheduler_.target().lanes();
    const Stmt finish = tiling_.lane.end().is_constant()
                            ? vectorize({tiling_.lane, epilogue}, lanes, 4, true)
                            : make_for(tiling_.lane, epilogue, LoopKind::vector, tiling_.lanes);
    return make_allocate(done, make_block({multiply(done, row_of, factor, width), make_for(row, finish)}));
  }

  Scheduler& scheduler_;
  Arguments& arguments_;
  const Group& group_;
  Nest bound_;
  Tiling tiling_;
  DType dtype_;
  BlockedSum order_;
  Sizes row_vars_;
  Size rows_;
  std::int64_t tiles_per_block_ = 1;
  /// Runs over the tiles of one block.
  Size tile_;
};

}  // namespace

Stmt over_tile(int rows, int lanes, const Size& width, const std::function<Stmt(const Size&, const Size&)>& step) {
  const Size row = Size::symbol("tile.row", 0, rows);
  const Size lane = Size::symbol("tile.lane", 0, width);
  return make_for(row, make_for(lane, step(row, lane), LoopKind::vector, lanes), LoopKind::unrolled);
}

Scheduled schedule_contraction(Scheduler& scheduler, const Group& group) {
  return ContractionScheduler(scheduler, group).run();
}

}  // namespace tenfuse
