#pragma once

// What users define, as a part of a graph or as a whole program. Every access is held to the bounds of its buffer.

#include "ops/call.h"
#include "tenfuse/ops.h"

namespace tenfuse::ops {

std::vector<Buffer> results_of(const Call& call, const OpFunction& function);
std::vector<Buffer> results_of(const Call& call, const NestFunction& function);

TensorProgram program_of(const LoopNest& nest, const std::vector<Buffer>& inputs);

}  // namespace tenfuse::ops
