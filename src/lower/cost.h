#pragma once

#include "loops/stmt.h"

namespace tenfuse {

/// The vector that costs are counted in. An axis this long fills one.
inline constexpr int kCostLanes = 8;
/// A shorter axis is not worth a vector.
inline constexpr int kFewestLanes = 4;
/// The linear form transposes blocks of this side in registers.
inline constexpr int kTransposeBlock = 4;
/// A processor starts two vector operations a cycle.
inline constexpr double kOpCycles = 0.5;
inline constexpr double kAccessCycles = 1.5;

/// The stack that one kernel's larger locals may take.
inline constexpr std::int64_t kStackBytes = 96 * 1024;

/// What one element costs. `cycles` are those of a vector of `kCostLanes`, with the operands in cache.
struct Cost {
  double cycles = 0;
  int nodes = 0;
  int loads = 0;
  int math_calls = 0;
};

Cost cost_of(const Expr& expr);
/// As if each loop ran once.
Cost cost_of(const Stmt& stmt);

/// The cycles of `elements`, at `cycles` for each vector.
Size work_of(const Size& elements, double cycles);

}  // namespace tenfuse
