#pragma once

// Sorting and searching, along the last axis. Every order is stable, NaN counts as the largest, and -0 equals 0.

#include "ops/call.h"

namespace tenfuse::ops {

/// The int64 positions of the first `count` elements of each row, in sorted order.
Buffer sorted_positions(const Call& call, const Buffer& x, bool descending, const Size& count);

/// `x` at positions that are sure to lie within its rows.
Buffer at_positions(const Buffer& x, const Buffer& positions);

/// Where each value would go in its row of `sorted`, or in its only one: before its equals, or else after them.
Buffer insertion_points(const Buffer& sorted, const Buffer& values, bool after_equals);

/// Of a 1-d mask.
Expr count_of_true(const Buffer& mask);
/// The int64 number of true elements up to and including each.
Buffer running_count(const Call& call, const Buffer& mask);
/// Those of the first `count` true elements, and -1 where there are fewer.
Buffer true_positions(const Call& call, const Buffer& mask, const Size& count);

/// A buffer that loops of the op's own fill, a row at a time. `body` gets stand-ins for it and then for the operands.
using RowBody = std::function<Stmt(const std::vector<Buffer>& buffers, const Sizes& row)>;
Buffer fill_by_rows(const Buffer& result, std::vector<Buffer> operands, int row_axes, const Size& row_cycles,
                    const RowBody& body);

}  // namespace tenfuse::ops
