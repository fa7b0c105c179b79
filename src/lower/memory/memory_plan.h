#pragma once

#include "lower/nest.h"

namespace tenfuse {

/// Gives every step its slots, from the allocations of its arguments. Workspace allocations that are never live
/// together share memory. `allocations` has one list for each setup step and then one for each other step.
void plan_memory(const NestProgram& program, const std::vector<std::vector<int>>& allocations, Plan& plan);

}  // namespace tenfuse
