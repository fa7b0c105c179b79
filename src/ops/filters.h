#pragma once

// Keys' cubic convolution.

#include <vector>

#include "tenfuse/expr.h"

namespace tenfuse::ops {

/// At a distance of at most 1, or of 1 to 2. `a` is the slope at 1.
inline Expr cubic_weight(const Expr& distance, bool is_near, double a) {
  if (is_near) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/// Those of four pixels, for a place that is `t` past the second.
inline std::vector<Expr> cubic_weights(const Expr& t) {
  constexpr double kA = -0.75;
  return {cubic_weight(t + 1, false, kA), cubic_weight(t, true, kA), cubic_weight(1 - t, true, kA),
          cubic_weight(2 - t, false, kA)};
}

}  // namespace tenfuse::ops
