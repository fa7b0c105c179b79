#pragma once

#include "io/onnx/builder.h"
#include "io/onnx/survey.h"
#include "io/onnx/tensors.h"

namespace tenfuse::io::onnx {

/// What holds for a whole model.
struct Translation {
  std::string path;
  const Functions& functions;
  StoredTensors& tensors;
  Builder& builder;
  /// Toward `kMaxOnnxValues`. A subgraph may be read more than once, and a function is for each call.
  std::int64_t work = 0;
};

/// The graph's inputs that have no initializer.
std::vector<const ValueInfoProto*> free_inputs(const GraphProto& graph);

/// Adds the model's nodes, with `operands` for its free inputs, and returns its outputs. An `Error` names the node.
Arrays translate(const ModelProto& model, const Arrays& operands, Translation& translation);

}  // namespace tenfuse::io::onnx
