#pragma once

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

/// Throws one `Error` for all that keeps the graph from compiling, `problems` included, in the order of the text.
void require_compilable(const ir::Graph& graph, const OpTable& table, std::vector<Error> problems);

}  // namespace tenfuse::passes
