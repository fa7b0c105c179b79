#pragma once

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

/// Takes from `examples` what the graph leaves open: weights, and the types of inputs. An optional input or weight
/// that `examples` lacks is None, and a module is in eval mode.
bool settle_inputs(Graph& graph, const NamedTensors& examples);

enum class Forget : std::uint8_t { sizes, sizes_and_dtypes };

/// Loosens the type of every tensor that a node computes.
void forget_types(ir::Graph& graph, Forget what);

}  // namespace tenfuse::passes
