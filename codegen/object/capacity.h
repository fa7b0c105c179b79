#pragma once

// An object file has no heap. Where memory is sized by data, its caller states the most that such a size may be.

#include "lower/plan.h"

namespace tenfuse::codegen {

inline constexpr std::string_view kCapacityFault = "a size from the data is above the capacity";

/// Whether it has blocks, or an output's size comes from data.
inline bool needs_capacity(const Plan& plan) { return plan.block_count > 0 || !plan.found_symbols.empty(); }

/// The plan with its blocks in the workspace. Its last symbol is the capacity, and calls that need more are refused
/// with `kCapacityFault`.
Plan with_capacity(Plan plan);
bool has_capacity(const Plan& plan);

/// The most that these sizes can be, in the symbols of a call.
Sizes room_for(const Plan& plan, Sizes sizes);
inline Size bytes_for(const Plan& plan, const TensorType& type) {
  return product(room_for(plan, type.sizes)) * size_of(type.dtype);
}

}  // namespace tenfuse::codegen
