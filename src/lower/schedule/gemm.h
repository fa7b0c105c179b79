#pragma once

// Matmul and convolution: a tile of accumulators in registers, which each step of the inner axes updates with one
// vector of `factor` and one broadcast element of `value` for each row.

#include "lower/schedule/schedule.h"

namespace tenfuse {

/// Chooses the nest's tiling, and adds the nests that convert and pack its operands. A contraction in which neither
/// operand is reused, such as a depthwise convolution, gets no tiling and runs as a plain reduction.
void prepare_contraction(Nest& nest, const Target& target, const std::function<bool(const Buffer&)>& is_constant,
                         const AddNest& add);

/// For a flat group whose first member has a tiling. The other members are its epilogue.
Scheduled schedule_contraction(Scheduler& scheduler, const Group& group);

/// The widest tile of six rows that the target's registers hold.
int tile_lanes(const Target& target, DType dtype);
inline constexpr int kTileRows = 6;
/// The height that wastes least: the last tile repeats rows, and a lower tile loads more for each FMA.
int tile_rows(const Size& rows);

/// `step(row, lane)` for each element of a register tile.
Stmt over_tile(int rows, int lanes, const Size& width,
               const std::function<Stmt(const Size& row, const Size& lane)>& step);

}  // namespace tenfuse
