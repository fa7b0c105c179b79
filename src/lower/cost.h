#pragma once

#include "loops/stmt.h"

namespace tenfuse {

/// The vector that costs are counted in. An axis this long fills one.
inline constexpr int kCostLanes = 8;
/// A shorter axis is not worth a vector.
inline constexpr int kFewestLanes = 4;
/// The linear form transposes blocks of this side in registers.
inline constexpr int kTransposeBlock = 4;
/// So many steps along memory read a whole line of the cache.
inline constexpr int kLineSteps = 16;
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

/// Whether a call whose symbols are all as small as they can be, but not 0, makes `size` at most `most`.
bool may_be_at_most(const Size& size, std::int64_t most);
/// 1 or 0.
inline Size whether_at_most(const Size& size, std::int64_t most) { return min(max(most + 1 - size, 0), 1); }

/// The cycles of `elements`, at `cycles` for each vector.
Size work_of(const Size& elements, double cycles);

}  // namespace tenfuse
