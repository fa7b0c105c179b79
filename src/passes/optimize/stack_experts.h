#pragma once

#include "tenfuse/passes.h"

namespace tenfuse::passes {

/// Gives the experts of a grouped product one constant matrix, which is then packed and quantized like any layer's.
bool stack_experts(Graph& graph, const PassOptions& options);

}  // namespace tenfuse::passes
