// The loops around a GEMM's microkernel, and after it.
//
//   y[m, n] = relu(sum(k: ...))    =>    parallel for block, panel:  for tile:
//                                          sums = ...
//                                          for row:  vector for lane:  y[m, n] = relu(sums[row, lane])

#include "lower/schedule/gemm_tiles.h"

#include "loops/panels.h"
#include "loops/transform.h"

namespace tenfuse {

Stmt over_tile(int rows, int lanes, const Size& width, const std::function<Stmt(const Size&, const Size&)>& step) {
  const Size row = Size::symbol("tile.row", 0, rows);
  const Size lane = Size::symbol("tile.lane", 0, width);
  return make_for(row, make_for(lane, step(row, lane), LoopKind::vector, lanes), LoopKind::unrolled);
}

Expr weight_load_of(const Expr& operand) {
  Expr largest;
  for_each_expr(operand, [&](const Expr& x) {
    if (x->op == Op::load &&
        (!largest.defined() || estimate(x->buffer.sizes()[0]) > estimate(largest->buffer.sizes()[0])))
      largest = x;
  });
  return largest;
}

Scheduled GemmTiles::over_tasks(const Stmt& task) const {
  Sizes vars = gemm_.batch_axes;
  vars.insert(vars.end(), {block_, strip_});
  if (choice_.shares > 1) vars.push_back(share_);
  if (scheduler_.is_in_task() || (!gemm_.few_rows && !may_use_threads(choice_.work)))
    return {make_loops(vars, task), choice_.work};
  return {.body = make_parallel(vars, task, gemm_.few_rows ? scheduler_.whether_taken(rows_, kFewRows) : 1),
          .work = choice_.work,
          .streams_weight = choice_.packing == GemmChoice::Packing::whole && !choice_.prefetches};
}

/// With a constant count the last tile moves inward. Otherwise it reads the last row again and stores fewer.
Size GemmTiles::first_row() const {
  const Size first = (block_ * per_block_ + tile_) * choice_.rows;
  return rows_.is_constant() ? min(first, rows_ - choice_.rows) : first;
}

Substitution GemmTiles::at_row(const Size& row) const {
  return zip(gemm_.row_axes, unravel(row, extents_of(gemm_.row_axes)));
}

Expr GemmTiles::in_row(const Expr& operand, const Size& row) const {
  return substitute(operand, at_row(rows_.is_constant() ? first_row() + row : min(first_row() + row, rows_ - 1)));
}

Expr GemmTiles::in_lane(const Expr& operand, const Size& lane) const {
  return substitute(operand, {{gemm_.panel, panel_}, {gemm_.lane, lane}});
}

Size GemmTiles::first_column(const Size& panel) const {
  return first_column_of(panel, column_.end(), choice_.panel_width);
}

Size GemmTiles::width() const {
  const bool is_padded = choice_.packing == GemmChoice::Packing::whole;
  return is_padded && !lane_.end().is_constant() ? Size(choice_.panel_width) : lane_.end();
}

Stmt GemmTiles::over_parts(const Stmt& body) const {
  return parts_ > 1 ? make_for(part_, body, LoopKind::unrolled) : body;
}

Stmt GemmTiles::over_part(const Size& width, const TileStep& step) const {
  return over_tile(choice_.rows, choice_.panel_width, width, step);
}

Stmt GemmTiles::over_rows(const Size& width, const TileStep& step) const {
  const Stmt part = over_part(width, step);
  return parts_ > 1 ? reorder(*as<For>(over_parts(part)), {1, 0}) : part;
}

Stmt GemmTiles::rolled(const Stmt& rows) { return with_kind(*as<For>(rows), LoopKind::serial); }

Stmt GemmTiles::finish_tile(const Buffer& sums, const Size& first) {
  // The epilogue is compiled once, as a loop over the rows, which needs the sums in memory.
  const Size row =
      Size::symbol("row", 0, rows_.is_constant() ? Size(choice_.rows) : min(rows_ - first_row(), choice_.rows));
  // Unless the last panel has moved inward, a tile's columns are one run.
  const bool is_one_run = parts_ > 1 && column_.end() % choice_.panel_width == 0;
  const Size lane = is_one_run ? Size::symbol("column", 0, choice_.lanes) : lane_;
  const Size part = is_one_run ? Size() : part_;
  Substitution place = at_row(first_row() + row);
  place.emplace_back(column_, (is_one_run ? first_panel_ * choice_.panel_width : first_column(panel_)) + lane);
  const Stmt epilogue =
      substitute(scheduler_.flat_body(group_, sums(first + row, part * choice_.panel_width + lane)), place);
  Stmt finish = lane.end().is_constant()
                    ? vectorize({lane, epilogue}, scheduler_.target().lanes(), choice_.epilogue_vectors, true)
                    : make_for(lane, epilogue, LoopKind::vector, choice_.panel_width);
  if (part.is_symbol()) finish = make_for(part, finish);
  return make_for(row, finish);
}

}  // namespace tenfuse
