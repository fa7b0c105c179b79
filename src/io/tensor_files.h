#pragma once

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io {

/// What `load_tensors` makes of a file.
NamedTensors read_tensors(const File& file, const LoadOptions& options = {});

}  // namespace tenfuse::io
