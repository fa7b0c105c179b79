#pragma once

#include "ops/call.h"

namespace tenfuse::ops {

/// The results of a user's op, with every read held to the bounds of its buffer. A read that the sizes decide is
/// proved, refused or guarded; any other is clamped, and fails the call where the clamp acts.
std::vector<Buffer> within_bounds(const Call& call, std::vector<Buffer> results);

}  // namespace tenfuse::ops
