#pragma once

#include <cstddef>

namespace tenfuse::codegen {

/// Throws `Error` unless LLVM can have its usual few megabytes, and `bytes` more. LLVM ends the process when an
/// allocation fails, and an exception through it would leave its locks held, so we ask before each use.
void require_spare_memory(std::size_t bytes = 0);

}  // namespace tenfuse::codegen
