#pragma once

// What a plan does once, when it is loaded.

#include "jit/kernels.h"

namespace tenfuse::jit {

/// The memory of a plan's constant and prepared slots. What no step uses is empty.
struct FixedMemory {
  std::vector<Tensor> constants;
  std::vector<Tensor> prepared;

  /// Null for another kind of slot.
  void* address_of(const Slot& slot) const;
};

/// The plan's kernels by position: compiled for those that `steps` call, and null for the others.
CompiledKernels compile_launches(const Plan& plan, const std::vector<Launch>& launches, const CodeOptions& options);

/// Runs the setup steps on this machine, whatever the plan's target. Each weight's pages are given back after their
/// last use, so the original and the packed weights are not in memory together.
FixedMemory run_setup(const Plan& plan, CodeOptions options, const Threads& threads);

/// Reports a check that failed in a step, at the place of the op that `message` names.
[[noreturn]] void fail_check(const std::vector<Origin>& origins, const std::string& message);

}  // namespace tenfuse::jit
