#pragma once

#include "lower/nest.h"

namespace tenfuse {

struct Demand {
  /// Some output or changed input needs the nest.
  bool live = false;
  /// Why it is materialized, if it is; empty for a required nest.
  Reason materialized = nullptr;
  /// Axes that a consumer's innermost loops run along, where a division in an address would stop vectors.
  std::vector<int> swept_axes;
  /// The axis that a contraction would like to be contiguous, or -1.
  int inner_axis = -1;
};

/// One for each nest. Adds the origins of the nests that will be inlined to those that they will land in.
std::vector<Demand> choose_materialization(NestProgram& program, bool fuse);

/// Indices nested deeper than this come from long chains of reshapes, and grow exponentially.
bool is_tangled(const Sizes& indices);

}  // namespace tenfuse
