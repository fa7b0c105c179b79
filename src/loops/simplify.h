#pragma once

#include "loops/stmt.h"

namespace tenfuse {

/// Removes what the symbols' ranges decide: loops with no iteration, serial and unrolled loops with one, comparisons
/// of indices, conditions, and unused allocations. Every bit of every result stays, and
/// a second run returns its argument.
Stmt simplify(const Stmt& stmt);
Expr simplify(const Expr& expr);

}  // namespace tenfuse
