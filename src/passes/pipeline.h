#pragma once

#include "tenfuse/passes.h"

namespace tenfuse {

/// The least that `program_of` needs, and the unoptimised graph that a check compares with. `optimize` starts with it.
///
/// Afterwards every tensor type is complete, and the blocks that are left are those whose course only a call can tell.
/// Inputs are tensors, floats, ints and bools; a module, and an optional input that `options.examples` lacks, are gone.
/// Outputs are flat: tuples and lists have given way to their elements. Every node is a prim::Constant, a
/// prim::ListConstruct that ops read, a prim::If or a prim::Loop, or an op of the table. None is in place, but for a
/// last `aten::copy_(%input, %new)` for each input that changes; the nodes before and the outputs mean the input's old
/// value.
bool prepare(Graph& graph, const PassOptions& options = {});

/// Prepares the graph and returns true, or leaves it as it is if it cannot be compiled.
bool try_prepare(Graph& graph, const PassOptions& options);

/// The example for the input `%name`, where "x" also serves for `%x.1`; or null.
const Tensor* example_for(const NamedTensors& examples, std::string_view name);

}  // namespace tenfuse
