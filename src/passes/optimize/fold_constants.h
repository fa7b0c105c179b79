#pragma once

#include "tenfuse/passes.h"

namespace tenfuse::passes {

/// The part of fold-constants that `prepare` leaves undone: ops on small constant tensors. Large ones are left to
/// lowering, which computes them with native code as it packs the weights.
bool fold_small_tensors(Graph& graph, const PassOptions& options);

/// The result of an op on constants. Nothing where the op fails, as on an index out of range: that is for the call to
/// report.
std::optional<Tensor> run_alone(const ir::Value* result, const OpTable& table);

}  // namespace tenfuse::passes
