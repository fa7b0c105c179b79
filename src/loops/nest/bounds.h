#pragma once

// Bounds inference: the part of a buffer that some accesses reach.

#include "loops/nest/dependence.h"

namespace tenfuse {

enum class Extreme : std::uint8_t { lowest, highest };

/// A bound on `size` for all values of `vars` and of data, in the other symbols. Absent where none is found.
std::optional<Size> bound_of(const Size& size, const Sizes& vars, Extreme extreme);

/// A size that is at least `count` for all values of `vars`, and a constant where a small one will do.
std::optional<Size> capacity_for(const Size& count, const Sizes& vars);

/// A box within a buffer.
struct Region {
  /// These may mention the loops around the accesses.
  Sizes begins;
  Sizes ends;
  /// Room for the box in any iteration of those loops.
  Sizes capacities;
};

/// A box that holds all that `accesses`, which are of one buffer and are not calls, reach in one iteration of
/// `outer_loops`.
Region region_of(const MemoryAccesses& accesses, const Sizes& outer_loops);

}  // namespace tenfuse
