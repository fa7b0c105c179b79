#pragma once

#include "loops/linear.h"

namespace tenfuse::codegen {

/// Throws `Error` unless LLVM has the memory to compile and link these functions with so much data. It ends the process
/// when an allocation fails, and an exception through it would leave its locks held, so we ask before each compile.
void require_spare_memory(std::span<const linear::Function> functions, std::size_t data_bytes = 0);

}  // namespace tenfuse::codegen
