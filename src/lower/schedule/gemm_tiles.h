#pragma once

// What the emitters of float and of integer GEMMs share: the tasks, each tile's rows and columns, and the epilogue.

#include "core/layout.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {

class GemmTiles {
 protected:
  using TileStep = std::function<Stmt(const Size& row, const Size& lane)>;

  GemmTiles(Scheduler& scheduler, const Group& group)
      : scheduler_(scheduler), group_(group), bound_(arguments_.bind(group.members[0])) {}

  /// A task takes the tiles of one block on one strip.
  Scheduled over_tasks(const Stmt& task) const;

  /// `operand` in a row of the current tile.
  Expr in_row(const Expr& operand, const Size& row) const;
  /// A packed `operand` in a lane of the current part.
  Expr in_lane(const Expr& operand, const Size& lane) const;
  Size first_column(const Size& panel) const;
  /// The lanes of a part that are computed. Those past the last column read padding, where there is some.
  Size width() const;

  Stmt over_parts(const Stmt& body) const;
  /// `step` for the first `width` lanes of the current part.
  Stmt over_part(const Size& width, const TileStep& step) const;
  /// The same for all parts. Rows are outermost, so that one broadcast is live at a time.
  Stmt over_rows(const Size& width, const TileStep& step) const;
  /// A lane of the current part among those of the tile.
  Size in_tile(const Size& lane) const { return part_ * choice_.panel_width + lane; }
  /// A loop over a tile's rows keeps its buffers out of the registers.
  static Stmt rolled(const Stmt& rows);

  /// Runs the epilogue on the current tile, whose sums begin at the row `first` of `sums`.
  Stmt finish_tile(const Buffer& sums, const Size& first);

  Scheduler& scheduler_;
  Arguments& arguments_ = scheduler_.arguments();
  const Group& group_;
  Nest bound_;
  const Contraction& operands_ = *bound_.definition.as<Contraction>();
  const Gemm& gemm_ = *bound_.gemm;
  const GemmChoice& choice_ = scheduler_.is_for_few_rows() ? *gemm_.few_rows : gemm_.choice;
  DType dtype_ = bound_.buffer.dtype();
  Size rows_ = product(extents_of(gemm_.row_axes));
  Size tiles_ = ceil_div(rows_, choice_.rows);
  Size block_ = Size::symbol("block", 0, ceil_div(tiles_, choice_.tiles_per_block));
  /// Threads take equal numbers of tasks, so the blocks are equal too.
  Size per_block_ = rows_.is_constant() || scheduler_.is_for_few_rows()
                        ? Size(choice_.tiles_per_block)
                        : max(ceil_div(tiles_, max(block_.end(), 1)), 1);
  Size tile_ = Size::symbol("tile", 0, min(tiles_ - block_ * per_block_, per_block_));
  Size share_ = Size::symbol("share", 0, choice_.shares);
  const Size& column_ = bound_.definition.axes[gemm_.column_axis];
  /// A tile's parts each read one panel, and a strip is the columns of one tile. The last strip moves inward.
  int parts_ = choice_.lanes / choice_.panel_width;
  Size panels_ = ceil_div(column_.end(), choice_.panel_width);
  Size strip_ = Size::symbol("panel", 0, ceil_div(panels_, parts_));
  Size part_ = parts_ > 1 ? Size::symbol("part", 0, parts_) : Size();
  Size first_panel_ = parts_ > 1 ? min(strip_* parts_, panels_ - parts_) : strip_;
  Size panel_ = first_panel_ + part_;
  Size lane_ = Size::symbol("column", 0, min(column_.end(), choice_.panel_width));

 private:
  Size first_row() const;
  Substitution at_row(const Size& row) const;
};

/// The largest load of a packed operand, which is the one to fetch ahead; or nothing.
Expr weight_load_of(const Expr& operand);

Scheduled schedule_byte_gemm(Scheduler& scheduler, const Group& group);

}  // namespace tenfuse
