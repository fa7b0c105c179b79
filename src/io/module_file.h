#pragma once

// A saved module: graphs and tensors, with no machine code and no pickle. docs/modules.md has the format.

#include "io/file.h"
#include "tenfuse/io.h"

namespace tenfuse::io {

inline constexpr std::size_t kMaxEntryPoints = 1024;

/// By its first bytes, which are those of any safetensors file.
bool may_be_module(const File& front);

/// A fuzzer could not get past it.
enum class Checksum : std::uint8_t { verify, ignore };

Models read_module(const File& file, Checksum checksum = Checksum::verify);

}  // namespace tenfuse::io
