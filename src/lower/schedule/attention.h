#pragma once

#include "lower/schedule/schedule.h"

namespace tenfuse {

/// Whether calls with few queries get a kernel of their own.
bool has_few_queries_too(const Nest& nest, const Target& target);

/// Adds the nests that convert the operands.
void prepare_attention(Nest& nest, const Target& target, const AddNest& add);

Scheduled schedule_attention(Scheduler& scheduler, const Group& group);

}  // namespace tenfuse
