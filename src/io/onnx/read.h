#pragma once

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io::onnx {

/// Whether a file begins as every writer begins an ONNX model. A saved module may too.
bool recognises(const File& front);

/// Throws `Error` for a file that is too long to be a model.
void check_length(std::size_t bytes, const std::string& path);

/// `access` is for the files of external data. Unless `file` is mapped, its bytes are moved about.
Model read(const File& file, Access access = Access::copy, const OpTable* ops = nullptr);

}  // namespace tenfuse::io::onnx
