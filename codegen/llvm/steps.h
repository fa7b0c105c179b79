#pragma once

#include "codegen/llvm/function_builder.h"

namespace tenfuse::codegen {

/// The parameters of the function that runs a plan. All are pointers, and an entry point has the last four or more.
enum CallParameter : std::uint8_t { kWeights, kState, kPassed, kCallSizes, kWorkspace, kThreads, kCallParameters };

/// Adds the private function that computes a plan's sizes, checks them, and takes its steps. It returns a status.
/// `kernels` are the plan's, and `run_step` is from `add_step_runner`.
llvm::Function* add_steps(FunctionBuilder& b, const std::string& name, const EntryPoint& entry, const Variant& variant,
                          std::span<llvm::Function* const> kernels, llvm::Function* run_step, const Statuses& statuses);

}  // namespace tenfuse::codegen
