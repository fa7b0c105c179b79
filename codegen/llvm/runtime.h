#pragma once

// What an object file holds in place of a runtime library. These functions are private.

#include "codegen/llvm/function_builder.h"

namespace tenfuse::codegen {

/// Runs one step, on the caller's threads where that is worth it:
///
///     int32_t step(KernelFunction, void* const* buffers, const int64_t* sizes, int64_t tasks, int64_t work,
///                  const tenfuse_threads*);
llvm::Function* add_step_runner(FunctionBuilder& b);

/// `int32_t level(void)` gives the position of the first of `levels` that this processor can run, or else their number.
llvm::Function* add_level_choice(FunctionBuilder& b, const std::vector<Target>& levels);

/// `void copy(void* to, const void* from, int64_t bytes, int64_t step)` copies one block of 64 bytes or more, and moves
/// `from` by `step` after each.
llvm::Function* add_block_copy(FunctionBuilder& b);

/// Gives the finished module what its system expects of compiled code: unwind tables, marks for the protection of
/// branches and returns, and a stack probe. Returns how far that probe may reach beyond a frame.
std::int64_t follow_system_conventions(FunctionBuilder& b);

}  // namespace tenfuse::codegen
