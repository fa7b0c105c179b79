#pragma once

// NumPy's .npy, which is one array, and its .npz, a zip archive of those.

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io {

inline bool is_npy(const File& front) { return front.bytes.starts_with("\x93NUMPY"); }

/// Of either kind. The one array of a .npy is named after the file.
NamedTensors read_numpy(const File& file, const LoadOptions& options);

/// The tensors are contiguous, and not marked as quantized.
void write_npy(const std::string& path, const NamedTensors& tensors);
void write_npz(const std::string& path, const NamedTensors& tensors);

}  // namespace tenfuse::io
