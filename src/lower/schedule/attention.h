#pragma once

#include "lower/schedule/schedule.h"

namespace tenfuse {

/// Adds the nests that convert the operands and lay out the bias.
void prepare_attention(Nest& nest, const Target& target, const AddNest& add);

Scheduled schedule_attention(Scheduler& scheduler, const Group& group);

}  // namespace tenfuse
