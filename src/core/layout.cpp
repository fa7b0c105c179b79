#include "core/layout.h"

#include <numeric>

#include "core/polynomial.h"

namespace tenfuse {

Sizes contiguous_strides(const Sizes& sizes) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return dense_strides(sizes, order);
}

Shape contiguous_strides(const Shape& sizes) {
  Shape strides;
  for (const Size& stride : contiguous_strides(to_sizes(sizes))) strides.push_back(stride.constant());
  return strides;
}

std::vector<int> memory_order(const Sizes& sizes, const Sizes& strides) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<double> steps;
  for (const Size& stride : strides) steps.push_back(estimate(stride));
  // An insertion sort, since an axis with stride 0 is in no order with the others and must be stepped over.
  for (std::size_t next = 1; next < order.size(); ++next) {
    std::size_t moving = next;
    for (std::size_t other = next; other-- > 0;) {
      const int a = order[other];
      const int b = order[moving];
      if (steps[a] == 0 || steps[b] == 0) continue;
      const bool belongs_outside = steps[b] > steps[a] || (steps[b] == steps[a] && sizes[a] == 1 && sizes[b] != 1);
      if (!belongs_outside) break;
      std::swap(order[other], order[moving]);
      moving = other;
    }
  }
  return order;
}

Sizes dense_strides(const Sizes& sizes, const std::vector<int>& order) {
  Sizes strides(sizes.size());
  Size stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    if (sizes[*axis] != 0) stride = stride * sizes[*axis];
  }
  return strides;
}

bool is_dense(const Shape& sizes, const Shape& strides) {
  const Sizes dense = dense_strides(to_sizes(sizes), memory_order(to_sizes(sizes), to_sizes(strides)));
  bool equal = true;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return true;
    equal &= sizes[axis] == 1 || dense[axis] == strides[axis];
  }
  return equal;
}

Size span_of(const Sizes& sizes, const Sizes& strides) {
  Size span = 1;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) span = span + (sizes[axis] - 1) * strides[axis];
  return span;
}

Size ravel(const Sizes& indices, const Sizes& sizes) {
  Size position;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) position = position * sizes[axis] + indices[axis];
  return position;
}

Sizes unravel(const Size& position, const Sizes& sizes) {
  Sizes indices(sizes.size());
  if (product(sizes) == 0) return indices;
  Size stride = 1;
  Size within = position;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    stride = stride * sizes[axis];
    // The position is in range, so the outermost index needs no remainder.
    const Size beyond = axis == 0 ? Size(0) : position / stride;
    indices[axis] = sizes[axis] == 1 ? Size(0) : within - beyond * sizes[axis];
    within = beyond;
  }
  // Leading axes of size 1 leave the same freedom to the first axis after them.
  for (std::size_t axis = 0; axis + 1 < sizes.size() && sizes[axis] == 1; ++axis) {
    if (sizes[axis + 1] != 1) indices[axis + 1] = position / product(Sizes(sizes.begin() + axis + 2, sizes.end()));
  }
  return indices;
}

Sizes to_sizes(const Shape& shape) { return {shape.begin(), shape.end()}; }

std::string to_string(const Sizes& sizes) {
  std::string text;
  for (const Size& size : sizes) text += (text.empty() ? "" : ", ") + size.str();
  return "[" + text + "]";
}

std::string to_string(const Shape& shape) { return to_string(to_sizes(shape)); }

}  // namespace tenfuse
