#pragma once

// A plan's sizes, computed and checked in an object's own code.

#include "codegen/llvm/function_builder.h"
#include "codegen/size_program.h"

namespace tenfuse::codegen {

using LlvmValues = std::vector<llvm::Value*>;

/// The values of `wanted`, from those of `symbols`. Returns `refusal` from the function on overflow, or if one of
/// `non_negative` is not.
LlvmValues compute_sizes(FunctionBuilder& b, const Sizes& symbols, LlvmValues values, const Sizes& wanted,
                         const Sizes& non_negative, llvm::Value* refusal);

/// The same from a caller's array of sizes, which must be valid for the plan.
LlvmValues compute_call_sizes(FunctionBuilder& b, const Plan& plan, llvm::Value* sizes, const Sizes& wanted,
                              llvm::Value* refusal);

}  // namespace tenfuse::codegen
