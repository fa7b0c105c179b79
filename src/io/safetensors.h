#pragma once

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io {

NamedTensors read_safetensors(const File& file, const LoadOptions& options = {});

}  // namespace tenfuse::io
