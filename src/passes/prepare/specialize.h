#pragma once

// Runs, at compile time, the part of a graph that is Python rather than tensors: scalars, sizes, containers, branches
// and loops. Types are inferred on the way, since a script branches on sizes and sizes depend on the branch.

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

enum class Splits : std::uint8_t { keep, to_slices };

/// Returns whether the graph changed; it may be left with dead code. A node that its op refuses stays, and adds to
/// `problems`.
bool specialize(ir::Graph& graph, const OpTable& table, Splits splits, std::vector<Error>& problems);

}  // namespace tenfuse::passes
