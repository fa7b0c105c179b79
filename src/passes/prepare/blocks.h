#pragma once

// Types for the branches and loops whose course is known only at the call. Each throws `Error` for one that has none.

#include "passes/analysis/inference.h"

namespace tenfuse::passes {

/// Passes each tuple into and out of the node's blocks as its elements.
void flatten_tuples(Node& node);

/// After its blocks' nodes. A size in which they differ becomes a symbol.
void type_results_of_if(Node& node, Inference& inference);

/// Before its body's nodes. The counter becomes a symbol, and each carried value keeps the type that it comes in with.
void type_inputs_of_loop(Node& node, Inference& inference);
void type_results_of_loop(Node& node, Inference& inference);

}  // namespace tenfuse::passes
