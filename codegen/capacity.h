#pragma once

// An object file has no heap. Where memory is sized by data, its caller states the most that such a size may be.

#include "lower/plan.h"

namespace tenfuse::codegen {

inline constexpr std::string_view kCapacityFault = "a size from the data is above the capacity";

/// The plan with its blocks in the workspace. If it had any, or an output's size comes from data, its last symbol is
/// the capacity, and calls that need more are refused with `kCapacityFault`.
Plan with_capacity(Plan plan);

/// The most that these sizes can be, in the symbols of such a plan.
Sizes room_for(const Plan& plan, Sizes sizes);

}  // namespace tenfuse::codegen
