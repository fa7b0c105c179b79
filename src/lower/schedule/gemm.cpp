// Emits a GEMM as its `GemmChoice` says. The microkernel keeps a tile of sums in registers, and each step updates it
// with vectors of the right operand and one broadcast element of the left for each row.
//
//   y[m, n] = relu(sum(k: x[m, k] * p[n, k]))    =>    parallel for block, panel:  for tile:
//                                                        for k:  unrolled for row:  vector for lane:
//                                                          sums[row, lane] += x[m, k] * p[panel, k, lane]
//                                                        for row:  vector for lane:  y[m, n] = relu(sums[row, lane])

#include "lower/schedule/gemm.h"

#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "loops/panels.h"
#include "loops/transform.h"

namespace tenfuse {
namespace {

using Packing = GemmChoice::Packing;

class GemmEmitter {
 public:
  GemmEmitter(Scheduler& scheduler, const Group& group)
      : scheduler_(scheduler), group_(group), bound_(arguments_.bind(group.members[0])) {}

  Scheduled run() {
    const Size is_taken = gemm_.few_rows ? scheduler_.whether_taken(rows_, kFewRows) : 1;
    const Size block = Size::symbol("block", 0, blocks_);
    tile_ = Size::symbol("tile", 0, min(tiles_ - block * per_block_, per_block_));

    const Expr right = substitute(operands_.right, choice_.packing == Packing::whole
                                                       ? Substitution{{gemm_.panel, panel_}, {gemm_.lane, lane_}}
                                                       : Substitution{{column_, first_column(panel_) + lane_}});
    Stmt task;
    if (choice_.packing == Packing::panel) {
      const Buffer panel = arguments_.local("panel", dtype_, {depth_ * choice_.lanes});
      const Size position = ravel(inner_axes_, extents_of(inner_axes_)) * choice_.lanes + lane_;
      IterationDomain pack{inner_axes_, make_store(panel, {position}, right)};
      pack.vars.push_back(lane_);
      const Stmt multiply = make_for(tile_, compute_tile(block * per_block_ + tile_, panel(position), right));
      task = make_allocate(panel, make_block({scheduler_.loops_for(std::move(pack)), multiply}));
    } else {
      task = make_for(tile_, compute_tile(block * per_block_ + tile_, right, right));
    }
    Sizes vars = gemm_.batch_axes;
    vars.insert(vars.end(), {block, strip_});
    if (!gemm_.few_rows && !may_use_threads(choice_.work)) return {make_loops(vars, task), choice_.work};
    return {make_parallel(vars, task, is_taken), choice_.work};
  }

 private:
  Substitution at_row(const Size& row) const { return zip(gemm_.row_axes, unravel(row, extents_of(gemm_.row_axes))); }
  Size first_column(const Size& panel) const { return first_column_of(panel, column_.end(), choice_.panel_width); }
  Stmt over_parts(const Stmt& body) const { return parts_ > 1 ? make_for(part_, body, LoopKind::unrolled) : body; }

  /// `step(row, lane)` for the first `width` lanes of the current part of a tile.
  Stmt over_part(const Size& width, const std::function<Stmt(const Size&, const Size&)>& step) const {
    return over_tile(choice_.rows, choice_.panel_width, width, step);
  }

  /// The terms of one block. `source` is where `right` lies in memory.
  Stmt accumulate(const Buffer& sums, const std::function<Size(const Size&)>& row_of, const Expr& right,
                  const Expr& source, const Size& width) const {
    // Lanes past the last column read padding, where there is some.
    const auto multiply_add = [&](const Size& row, const Size& lane) {
      const Expr left = substitute(operands_.left, at_row(row_of(row)));
      const Sizes place{row, part_ * choice_.panel_width + lane};
      return make_store(sums, place, fma(left, substitute(right, {{lane_, lane}}), sums.at(place)));
    };
    Stmt step = over_part(width, multiply_add);
    // Rows outside parts, so that one broadcast is live at a time.
    if (parts_ > 1 && !choice_.steps_by_panel) step = reorder(*as<For>(over_parts(step)), {1, 0});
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
    const Expr& load = source->op == Op::cast ? source->operands[0] : source;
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
  Stmt multiply(const Buffer& done, const std::function<Size(const Size&)>& row_of, const Expr& right,
                const Expr& source, const Size& width) {
    const auto assign = [&](const Buffer& to, const std::function<Expr(const Size&, const Size&)>& value) {
      const Stmt part = over_part(choice_.panel_width, [&](const Size& row, const Size& lane) {
        const Size column = part_ * choice_.panel_width + lane;
        return make_store(to, {row, column}, value(row, column));
      });
      return parts_ > 1 ? reorder(*as<For>(over_parts(part)), {1, 0}) : part;
    };
    const auto fill = [&](const Buffer& to, double value) {
      return assign(to, [&](const Size&, const Size&) { return value; });
    };
    // A loop over the rows keeps these tiles out of the registers.
    const auto rolled = [](const Stmt& tile) { return with_kind(*as<For>(tile), LoopKind::serial); };
    const auto add = [&](const Buffer& to, const Buffer& from) {
      return assign(to, [&](const Size& row, const Size& lane) { return to(row, lane) + from(row, lane); });
    };

    const Buffer sums = arguments_.tile("sums", dtype_, done.sizes());
    const auto block = [&](const Stmt& keep) {
      return make_allocate(sums, make_block({fill(sums, 0), accumulate(sums, row_of, right, source, width), keep}));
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

  Stmt compute_tile(const Size& tile, const Expr& right, const Expr& source) {
    const int height = choice_.rows;
    // With a constant count the last tile moves inward. Otherwise it reads the last row again and stores fewer.
    const bool whole = rows_.is_constant();
    const Size first = whole ? min(tile * height, rows_ - height) : tile * height;
    const auto row_of = [&](const Size& row) { return whole ? first + row : min(first + row, rows_ - 1); };
    const bool padded = choice_.packing == Packing::whole;
    const Size width = padded && !lane_.end().is_constant() ? Size(choice_.panel_width) : lane_.end();

    const Buffer done = arguments_.local("done", dtype_, {height, choice_.lanes});
    // The epilogue is compiled once, as a loop over the rows, which needs the sums in memory.
    const Size row = Size::symbol("row", 0, whole ? Size(height) : min(rows_ - first, height));
    // Unless the last panel has moved inward, a tile's columns are one run.
    const bool is_one_run = parts_ > 1 && column_.end() % choice_.panel_width == 0;
    const Size lane = is_one_run ? Size::symbol("column", 0, choice_.lanes) : lane_;
    const Size part = is_one_run ? Size() : part_;
    Substitution place = at_row(first + row);
    place.emplace_back(column_, (is_one_run ? first_panel_ * choice_.panel_width : first_column(panel_)) + lane);
    const Stmt epilogue = substitute(scheduler_.flat_body(group_, done(row, part * choice_.panel_width + lane)), place);
    Stmt finish = lane.end().is_constant()
                      ? vectorize({lane, epilogue}, scheduler_.target().lanes(), choice_.epilogue_vectors, true)
                      : make_for(lane, epilogue, LoopKind::vector, choice_.panel_width);
    if (part.is_symbol()) finish = make_for(part, finish);
    return make_allocate(done, make_block({multiply(done, row_of, right, source, width), make_for(row, finish)}));
  }

  Scheduler& scheduler_;
  Arguments& arguments_ = scheduler_.arguments();
  const Group& group_;
  Nest bound_;
  const Contraction& operands_ = *bound_.definition.as<Contraction>();
  const Sizes& inner_axes_ = operands_.inner_axes;
  const Gemm& gemm_ = *bound_.gemm;
  const GemmChoice& choice_ = scheduler_.is_for_few_rows() ? *gemm_.few_rows : gemm_.choice;
  DType dtype_ = bound_.buffer.dtype();
  BlockedSum order_{inner_axes_, dtype_};
  Size rows_ = product(extents_of(gemm_.row_axes));
  Size depth_ = product(extents_of(inner_axes_));
  Size tiles_ = ceil_div(rows_, choice_.rows);
  Size blocks_ = ceil_div(tiles_, choice_.tiles_per_block);
  /// Threads take equal numbers of tasks, so the blocks are equal too.
  Size per_block_ = rows_.is_constant() || scheduler_.is_for_few_rows() ? Size(choice_.tiles_per_block)
                                                                        : max(ceil_div(tiles_, max(blocks_, 1)), 1);
  const Size& column_ = bound_.definition.axes[gemm_.column_axis];
  /// A tile's parts each read one panel, and a strip is the columns of one tile. The last strip moves inward.
  int parts_ = choice_.lanes / choice_.panel_width;
  Size panels_ = ceil_div(column_.end(), choice_.panel_width);
  Size strip_ = Size::symbol("panel", 0, ceil_div(panels_, parts_));
  Size part_ = parts_ > 1 ? Size::symbol("part", 0, parts_) : Size();
  Size first_panel_ = parts_ > 1 ? min(strip_* parts_, panels_ - parts_) : strip_;
  Size panel_ = first_panel_ + part_;
  Size lane_ = Size::symbol("column", 0, min(column_.end(), choice_.panel_width));
  /// Runs over the tiles of one block.
  Size tile_;
};

}  // namespace

Stmt over_tile(int rows, int lanes, const Size& width, const std::function<Stmt(const Size&, const Size&)>& step) {
  const Size row = Size::symbol("tile.row", 0, rows);
  const Size lane = Size::symbol("tile.lane", 0, width);
  return make_for(row, make_for(lane, step(row, lane), LoopKind::vector, lanes), LoopKind::unrolled);
}

Scheduled schedule_gemm(Scheduler& scheduler, const Group& group) { return GemmEmitter(scheduler, group).run(); }

}  // namespace tenfuse
