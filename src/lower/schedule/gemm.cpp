// Emits a GEMM as its `GemmChoice` says. The microkernel keeps a tile of sums in registers, and each step updates it
// with vectors of the right operand and one broadcast element of the left for each row.
//
//   y[m, n] = relu(sum(k: x[m, k] * p[n, k]))    =>    parallel for block, panel:  for tile:
//                                                        for k:  unrolled for row:  vector for lane:
//                                                          sums[row, lane] += x[m, k] * p[panel, k, lane]
//                                                        for row:  vector for lane:  y[m, n] = relu(sums[row, lane])

#include "loops/blocked_sum.h"
#include "loops/transform.h"
#include "lower/schedule/gemm_tiles.h"

namespace tenfuse {
namespace {

using Packing = GemmChoice::Packing;

class GemmEmitter : GemmTiles {
 public:
  GemmEmitter(Scheduler& scheduler, const Group& group) : GemmTiles(scheduler, group) {}

  Scheduled run() {
    const Expr right = choice_.packing == Packing::whole
                           ? in_lane(operands_.right, lane_)
                           : substitute(operands_.right, {{column_, first_column(panel_) + lane_}});
    if (choice_.packing != Packing::panel) return over_tasks(compute_tiles(right, right));
    const Buffer panel = arguments_.local("panel", dtype_, {depth_ * choice_.lanes});
    const Size position = ravel(inner_axes_, extents_of(inner_axes_)) * choice_.lanes + lane_;
    IterationDomain pack{inner_axes_, make_store(panel, {position}, right)};
    pack.vars.push_back(lane_);
    const Stmt multiply = compute_tiles(panel(position), right);
    return over_tasks(make_allocate(panel, make_block({scheduler_.loops_for(std::move(pack)), multiply})));
  }

 private:
  /// The terms of one block. `source` is where `right` lies in memory.
  Stmt accumulate(const Buffer& sums, const Expr& right, const Expr& source) const {
    const auto multiply_add = [&](const Size& row, const Size& lane) {
      const Sizes place{row, in_tile(lane)};
      return make_store(
          sums, place, operands_.step(in_row(operands_.left, row), substitute(right, {{lane_, lane}}), sums.at(place)));
    };
    Stmt step = choice_.steps_by_panel ? over_part(width(), multiply_add) : over_rows(width(), multiply_add);
    const auto by_panel = [&](const Stmt& steps) { return choice_.steps_by_panel ? over_parts(steps) : steps; };
    IterationDomain inner{order_.terms, substitute(step, order_.positions)};
    std::erase_if(inner.vars, [&](const Size& var) {
      if (var.end() == 1) inner.body = substitute(inner.body, {{var, 0}});
      return var.end() == 1;
    });
    if (inner.vars.empty()) return by_panel(inner.body);
    collapse(inner);
    step = inner.body;
    const Size innermost = inner.vars.back();
    const Sizes outer(inner.vars.begin(), inner.vars.end() - 1);
    if (is_at_most(innermost, choice_.written_out_steps))
      return make_loops(outer, by_panel(make_for(innermost, step, LoopKind::unrolled)));
    const int unrolled = choice_.unrolled_steps;
    if (choice_.packing != Packing::none && innermost.end() % unrolled != 0) return make_loops(inner.vars, step);
    const Split steps = split({innermost, step}, unrolled, Tail::loop, LoopKind::unrolled);
    const Size position = substitute(ravel(inner_axes_, extents_of(inner_axes_)), order_.positions);
    const Size taken = substitute(position, zip(order_.terms, Sizes(order_.terms.size()))) +
                       ravel(outer, extents_of(outer)) * innermost.end() + steps.outer * unrolled;
    Stmt all = rewrite_loops(steps.stmt, steps.outer.name(), [&](const For& loop) {
      return make_for(loop.var, make_block({fetch_ahead(source, taken), by_panel(loop.body)}));
    });
    if (steps.tail && choice_.steps_by_panel) {
      all = rewrite_loops(all, steps.tail->name(), [&](const For& loop) {
        return by_panel(split(loop, kTransposeBlock, Tail::loop, LoopKind::unrolled).stmt);
      });
    }
    return make_loops(outer, all);
  }

  /// The first tile on a panel would wait for memory, so the tiles on the one before each fetch a share of it.
  /// `taken` counts the steps along the inner axes, and is even.
  Stmt fetch_ahead(const Expr& source, const Size& taken) const {
    const Expr plain = without_cast(source);
    const Expr load = choice_.packing == Packing::whole ? weight_load_of(source) : plain;
    if (!choice_.prefetches || load->op != Op::load || has_opaque(load->indices[0])) return make_block({});
    const auto at = [&](const Size& step, const Size& lane) {
      Substitution place = zip(inner_axes_, unravel(step, extents_of(inner_axes_)));
      place.emplace_back(lane_, lane);
      return substitute(load->indices[0], place);
    };
    const auto fetch = [&](const Size& index) { return make_stmt({Prefetch{load->buffer, index}}); };
    if (choice_.packing == Packing::whole) {
      const Size first = parts_ > 1 ? substitute(at(0, 0), {{part_, 0}}) : at(0, 0);
      return fetch(first + depth_ * choice_.lanes + (tile_ * depth_ + taken) * ceil_div(choice_.lanes, per_block_));
    }
    if (inner_axes_.size() > 1) return make_block({});
    return make_block(
        {fetch(at(taken, tile_ * 2 + choice_.lanes)), fetch(at(taken + 1, tile_ * 2 + choice_.lanes + 1))});
  }

  /// Fills `done`. A block is summed in registers, and the levels above it on the stack.
  Stmt multiply(const Buffer& done, const Expr& right, const Expr& source) {
    const auto assign = [&](const Buffer& to, const std::function<Expr(const Size&, const Size&)>& value) {
      return over_rows(choice_.panel_width, [&](const Size& row, const Size& lane) {
        return make_store(to, {row, in_tile(lane)}, value(row, in_tile(lane)));
      });
    };
    const auto fill = [&](const Buffer& to, double value) {
      return assign(to, [&](const Size&, const Size&) { return value; });
    };
    const auto add = [&](const Buffer& to, const Buffer& from) {
      return assign(to, [&](const Size& row, const Size& lane) { return to(row, lane) + from(row, lane); });
    };

    const Buffer sums = arguments_.tile("sums", dtype_, done.sizes());
    const auto block = [&](const Stmt& keep) {
      return make_allocate(sums, make_block({fill(sums, 0), accumulate(sums, right, source), keep}));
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

  Stmt compute_tiles(const Expr& right, const Expr& source) {
    const Buffer done = arguments_.local("done", dtype_, {choice_.rows, choice_.lanes});
    const For tiles{tile_, make_allocate(done, make_block({multiply(done, right, source), finish_tile(done, 0)}))};
    if (choice_.shares == 1) return make_stmt({tiles});
    return with_range(tiles, share_ * tile_.end() / choice_.shares, (share_ + 1) * tile_.end() / choice_.shares);
  }

  const Sizes& inner_axes_ = operands_.inner_axes;
  BlockedSum order_{operands_};
  Size depth_ = product(extents_of(inner_axes_));
};

}  // namespace

Scheduled schedule_gemm(Scheduler& scheduler, const Group& group) {
  if (group.first().gemm->group_width != 0) return schedule_grouped(scheduler, group);
  return group.first().gemm->choice.bytes ? schedule_byte_gemm(scheduler, group) : GemmEmitter(scheduler, group).run();
}

}  // namespace tenfuse
