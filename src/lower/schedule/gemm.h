#pragma once

#include "lower/schedule/schedule.h"

namespace tenfuse {

/// Fills in `nest.gemm`, and adds the nests that convert and pack its operands. A contraction in which neither operand
/// is reused, such as a depthwise convolution, is no GEMM and runs as a plain reduction.
void prepare_gemm(Nest& nest, const Target& target, const std::function<bool(const Buffer&)>& is_constant,
                  const AddNest& add);

/// Packs the weight for `schedule_grouped`, if a GEMM whose shape is known is a convolution with narrow groups.
bool prepare_grouped(Nest& nest, const AddNest& add);
Scheduled schedule_grouped(Scheduler& scheduler, const Group& group);

/// Turns a contraction into nests for each level of its sum, if it is a few long dot products.
bool split_dot_products(Nest& nest, const AddNest& add);

/// For a flat group whose first member is a GEMM. The other members are its epilogue.
Scheduled schedule_gemm(Scheduler& scheduler, const Group& group);

/// `step(row, lane)` for each element of a register tile.
Stmt over_tile(int rows, int lanes, const Size& width,
               const std::function<Stmt(const Size& row, const Size& lane)>& step);

}  // namespace tenfuse
