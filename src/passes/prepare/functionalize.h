#pragma once

// Turns in-place ops into pure ones.
//
//     v = y.select(0, 1)              v  = y.select(0, 1)
//     v.add_(1)               =>      y2 = y.select_scatter(v + 1, 0, 1)
//     return y, v                     return y2, y2.select(0, 1)
//
// Each tensor is a chain of views of a base. A write makes a new version of the base, by undoing the chain; a later
// read of any view of it replays that view's chain on the new version.

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

/// For a graph that `specialize` has left flat and typed, with no use of an in-place op's result and no unpacking. It
/// may be left with dead code.
bool functionalize(ir::Graph& graph, const OpTable& table);

}  // namespace tenfuse::passes
