#pragma once

#include <map>

#include "io/onnx/proto.h"

namespace tenfuse::io::onnx {

inline constexpr std::int64_t kNewestOpset = 29;

/// A model's own functions, by `OpName::str`.
using Functions = std::map<std::string, const FunctionProto*>;

/// "Gather '/embeddings/Gather'". A node with no name goes by its first output.
std::string label_of(const NodeProto& node);

/// Throws one `Error` for all the ops and types of the model that tenfuse lacks, before any work is done on it. Also
/// refuses functions that call themselves, or that stand for too many nodes.
void survey(const ModelProto& model, const Functions& functions);

}  // namespace tenfuse::io::onnx
