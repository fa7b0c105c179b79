#pragma once

#include "tenfuse/passes.h"

namespace tenfuse::passes {

/// As `fold_batch_norm`, but a large weight stays as it is, and the layer's result is scaled instead. Beside so long a
/// sum that costs nothing, and it spares a second copy of the weight.
bool fold_batch_norm_sparingly(Graph& graph, const PassOptions& options);

}  // namespace tenfuse::passes
