#pragma once

#include "graph/ir.h"

namespace tenfuse::passes {

/// Whether the graph has any of the ops that `fuse_dequantize` looks for.
bool comes_quantized(const ir::Graph& graph);

}  // namespace tenfuse::passes
