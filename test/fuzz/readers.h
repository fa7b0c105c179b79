#pragma once

#include "io/pt2/read.h"

namespace tenfuse::test {

/// Reads the first and last element of each, which must lie within the file.
inline void touch(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.numel() == 0) continue;
    tensor.at(0);
    tensor.at(tensor.numel() - 1);
  }
}

/// Any bytes give a model or an `Error`.
inline int read_archive(std::string bytes) {
  try {
    touch(io::pt2::read(io::file_of("fuzz", std::move(bytes))).graph.weights({.max_elements = 0}));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

}  // namespace tenfuse::test
