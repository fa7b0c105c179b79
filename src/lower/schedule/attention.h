#pragma once

#include "lower/schedule/schedule.h"

namespace tenfuse {

/// Whether the head sizes are constants that fit the stack. Other attentions run as their plain stages.
bool fits_blocked_schedule(const Attention& attention, const Buffer& result);

/// Adds the nests that convert the operands and lay out the bias.
void prepare_attention(Nest& nest, const Target& target, const AddNest& add);

Scheduled schedule_attention(Scheduler& scheduler, const Group& group);

}  // namespace tenfuse
