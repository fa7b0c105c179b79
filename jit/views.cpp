#include "jit/views.h"

#include <algorithm>

namespace tenfuse::jit {
namespace {

struct Span {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

Span span_of(const TensorView& view) {
  std::uint64_t last = 0;
  std::uint64_t contiguous = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.sizes[axis] == 0) return {};
    last += (view.sizes[axis] - 1) * (view.strides != nullptr ? view.strides[axis] : contiguous);
    contiguous *= view.sizes[axis];
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(view.data);
  return {begin, begin + (last + 1) * size_of(view.dtype)};
}

/// Whether `test` holds for the address of some element.
template <typename Test>
bool any_element(const Tensor& tensor, std::size_t axis, std::uintptr_t address, Test& test) {
  if (axis == tensor.sizes().size()) return test(address);
  const std::int64_t step = tensor.strides()[axis] * size_of(tensor.dtype());
  for (std::int64_t k = 0; k < tensor.sizes()[axis]; ++k) {
    if (any_element(tensor, axis + 1, address + k * step, test)) return true;
  }
  return false;
}

/// The elements of one view that have been seen.
class Footprint {
 public:
  explicit Footprint(const TensorView& view)
      : span_(span_of(view)), element_(size_of(view.dtype)), seen_((span_.end - span_.begin) / element_) {}

  /// Returns whether it had been seen before.
  bool mark(std::uintptr_t address) {
    const bool before = contains(address);
    seen_[(address - span_.begin) / element_] = true;
    return before;
  }
  bool contains(std::uintptr_t address) const {
    return address >= span_.begin && address < span_.end && seen_[(address - span_.begin) / element_];
  }

 private:
  Span span_;
  std::size_t element_;
  std::vector<bool> seen_;
};

template <typename Test>
bool any_element(const TensorView& view, Test test) {
  return any_element(tensor_of(view), 0, reinterpret_cast<std::uintptr_t>(view.data), test);
}

}  // namespace

bool spans_overlap(const TensorView& a, const TensorView& b) {
  const Span first = span_of(a);
  const Span second = span_of(b);
  return first.begin < second.end && second.begin < first.end;
}

bool elements_overlap(const TensorView& a, const TensorView& b) {
  if (!spans_overlap(a, b)) return false;
  if (size_of(a.dtype) < size_of(b.dtype)) return elements_overlap(b, a);
  Footprint footprint(a);
  any_element(a, [&](std::uintptr_t address) {
    footprint.mark(address);
    return false;
  });
  return any_element(b, [&](std::uintptr_t address) {
    return footprint.contains(address) || footprint.contains(address + size_of(b.dtype) - 1);
  });
}

bool overlaps_itself(const TensorView& view) {
  if (view.strides == nullptr || span_of(view).end == 0) return false;
  // Usually each axis steps over all that the axes with smaller strides reach.
  bool nested = true;
  for (int axis = 0; axis < view.rank; ++axis) {
    std::int64_t reach = 0;
    for (int inner = 0; inner < view.rank; ++inner) {
      if (inner != axis && view.strides[inner] <= view.strides[axis]) {
        reach += (view.sizes[inner] - 1) * view.strides[inner];
      }
    }
    nested &= view.sizes[axis] == 1 || view.strides[axis] > reach;
  }
  if (nested) return false;
  Footprint footprint(view);
  return any_element(view, [&](std::uintptr_t address) { return footprint.mark(address); });
}

}  // namespace tenfuse::jit
