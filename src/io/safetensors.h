#pragma once

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io {

bool may_be_safetensors(const File& front);
NamedTensors read_safetensors(const File& file, const LoadOptions& options = {});

/// The tensors are contiguous, and not marked as quantized.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace tenfuse::io
