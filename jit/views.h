#pragma once

// Whether two views share memory.

#include "tenfuse/compile.h"

namespace tenfuse::jit {

/// Whether the two may share a byte, by their first and last elements alone.
bool spans_overlap(const TensorView& a, const TensorView& b);
/// A view that `is_written` and one that shares a byte with it, by position; that may be the same view. It takes time
/// in proportion to the views' number, and to the elements of those whose spans overlap.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const TensorView> views,
                                                                const std::function<bool(std::size_t)>& is_written);
/// Whether two of the view's own elements are at one address.
bool overlaps_itself(const TensorView& view);

}  // namespace tenfuse::jit
