#pragma once

#include <unordered_map>

#include "loops/stmt.h"

namespace tenfuse {

/// Whether two kernels have one structure, with each buffer of one standing for one of the other.
struct SameKernel {
  bool operator()(const Kernel& a, const Kernel& b) const;
  /// The structural hash.
  std::size_t operator()(const Kernel& kernel) const;
};

using KernelNumbers = std::unordered_map<Kernel, int, SameKernel, SameKernel>;

}  // namespace tenfuse
