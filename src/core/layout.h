#pragma once

// Strides, and the order of axes in memory.

#include <string>
#include <vector>

#include "tenfuse/tensor.h"

namespace tenfuse {

Sizes contiguous_strides(const Sizes& sizes);
Shape contiguous_strides(const Shape& sizes);

/// The axes from the outermost in memory to the innermost. Ties, and axes with stride 0, keep their logical order.
std::vector<int> memory_order(const Sizes& sizes, const Sizes& strides);

/// Strides that leave no gap, with the axes in `order` from the outermost.
Sizes dense_strides(const Sizes& sizes, const std::vector<int>& order);

/// Whether the elements leave no gap and do not overlap, in some order of the axes.
bool is_dense(const Shape& sizes, const Shape& strides);

/// The elements from the first to the last, gaps included. Where there are none, it means nothing.
Size span_of(const Sizes& sizes, const Sizes& strides);

/// The row-major position of `indices`, and its inverse.
Size ravel(const Sizes& indices, const Sizes& sizes);
Sizes unravel(const Size& position, const Sizes& sizes);

Sizes to_sizes(const Shape& shape);

/// As in "[2, n]".
std::string to_string(const Sizes& sizes);
std::string to_string(const Shape& shape);

}  // namespace tenfuse
