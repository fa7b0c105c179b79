#pragma once

// Whether two views share memory.

#include "tenfuse/compile.h"

namespace tenfuse::jit {

/// Whether the two may share a byte, by their first and last elements alone.
bool spans_overlap(const TensorView& a, const TensorView& b);
/// Whether an element of one shares a byte with an element of the other.
bool elements_overlap(const TensorView& a, const TensorView& b);
/// Whether two of the view's own elements are at one address.
bool overlaps_itself(const TensorView& view);

}  // namespace tenfuse::jit
