#pragma once

// A kernel returns only the number of the check that failed. The interpreter can tell which index it was.

#include "jit/kernels.h"

namespace tenfuse::jit {

class BadIndexFinder {
 public:
  /// Nothing unless the kernel checks an index.
  static std::optional<BadIndexFinder> of(const Kernel& kernel);

  /// After a launch has returned `status`: ": 12, for a dimension of size 10", or nothing if that is another check or
  /// would take long to find. It runs tasks again, which is safe since a kernel that may fail writes no input.
  std::string describe(const CompiledKernel& code, std::int32_t status, void* const* buffers,
                       const std::int64_t* symbols, std::int64_t tasks, std::int64_t work) const;

 private:
  explicit BadIndexFinder(const Kernel& kernel) : interpreter_(kernel) {}

  Interpreter interpreter_;
};

}  // namespace tenfuse::jit
