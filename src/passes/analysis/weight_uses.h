#pragma once

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

struct WeightUses {
  /// The axis of the output features. Nothing for a table that is only looked up.
  std::optional<int> column_axis;
};

/// Nothing if anything but GEMMs and lookups reads the constant. A wrong answer costs memory, and changes no bit.
std::optional<WeightUses> uses_of_weight(const Value& weight);

}  // namespace tenfuse::passes
