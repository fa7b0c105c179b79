#pragma once

// Keeps each large weight of a graph in the form that its GEMM reads, and in no other. In the graph, the op
// tenfuse::from_panels then stands for the weight, so all else that reads it goes through an index map.

#include "tenfuse/graph.h"

namespace tenfuse::jit {

/// Also gives every other constant shared memory of its own, so that none keeps an archive or a framework's tensor.
void pack_weights(const std::vector<Graph*>& graphs);

/// A copy in shared memory, with the same strides.
Tensor shared_copy(const Tensor& tensor);

}  // namespace tenfuse::jit
