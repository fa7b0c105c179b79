#pragma once

// The packed form of a weight, which is the same for every target and every tile. A panel has a few columns, which
// lie side by side for each step along the other axes. The last panel moves inward, and repeats columns.

#include "tenfuse/dtype.h"
#include "tenfuse/size.h"

namespace tenfuse {

/// Every target's tile is as wide as one or several of these.
constexpr int panel_width_for(DType dtype) { return size_of(dtype) == 8 ? 8 : 16; }
/// A module keeps a weight of this size in packed form alone, so the standard passes make no other weight of it.
inline constexpr std::int64_t kLargeWeightBytes = 64 * 1024;

inline Size first_column_of(const Size& panel, const Size& columns, int width) {
  return min(panel * width, max(columns - width, 0));
}

inline Size place_in_panel(const Size& column, const Size& columns, int width) {
  return columns % width == 0 ? column % width : column - first_column_of(column / width, columns, width);
}

/// A weight's other axes as a panel has them: the first comes last, as a convolution sums its channels innermost.
template <typename List>
List in_panel_order(List axes, int column_axis) {
  axes.erase(axes.begin() + column_axis);
  axes.push_back(axes.front());
  axes.erase(axes.begin());
  return axes;
}

}  // namespace tenfuse
