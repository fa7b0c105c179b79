#pragma once

#include "tenfuse/compile.h"
#include "tenfuse/io.h"

namespace tenfuse::jit {

/// Where `options` quantize the model, or it comes with layers that can run on integers, it becomes its optimised
/// graph, with the integers as constants and without the weights that they were made of.
void settle_quantized_weights(Model& model, const CompileOptions& options);

}  // namespace tenfuse::jit
