#pragma once

#include "tenfuse/passes.h"

namespace tenfuse::io::onnx {

/// Exporters spell layers in small ops. This makes one op of each again, so that it gets the kernel that it would from
/// PyTorch. It also drops the nodes that no output needs.
void fuse_idioms(Graph& graph, const OpTable& table);

}  // namespace tenfuse::io::onnx
