#pragma once

#include "loops/definition.h"

namespace tenfuse {

/// Adds what makes the buffer's sizes and strides valid. Throws `Error` if they cannot be.
void guard_sizes(const Buffer& buffer, std::vector<Guard>& guards);

/// `buffer`'s `definition`, with every access held to the bounds of its buffer. One that the sizes decide is proved,
/// refused with `Error`, or added to `guards`. Any other is clamped, and fails the call where the clamp acts, with a
/// message that starts with `prefix`.
Definition in_bounds(const Buffer& buffer, Definition definition, std::vector<Guard>& guards,
                     const std::string& prefix = "");

}  // namespace tenfuse
