#include "lower/cost.h"

#include <cmath>

#include "loops/walk.h"

namespace tenfuse {
namespace {

/// A polynomial and its range reduction. In double, it has twice the terms too.
constexpr double kMathCycles = 10;
constexpr double kDivisionCycles = 4;
/// Rounding to half or bfloat16.
constexpr double kNarrowingCycles = 2;
/// Of the values of a `cases` only one is computed, and like values mostly have one load each.
constexpr double kSkippedLoads = 0.9;

void add(Cost& cost, const Expr& expr) {
  ++cost.nodes;
  const double width = size_of(expr->dtype) == 8 ? 2 : 1;
  switch (expr->op) {
    case Op::constant:
    case Op::bitcast: break;
    case Op::load:
      ++cost.loads;
      cost.cycles += kAccessCycles * width;
      break;
    case Op::cases:
      cost.cycles -= kAccessCycles * static_cast<double>(expr->operands.size() - 1) * kSkippedLoads;
      break;
    case Op::math:
      ++cost.math_calls;
      cost.cycles += kMathCycles * width * width;
      break;
    case Op::div:
    case Op::rem:
    case Op::sqrt: cost.cycles += kDivisionCycles * width; break;
    case Op::cast: cost.cycles += is_narrow_float(expr->dtype) ? kNarrowingCycles : kOpCycles * width; break;
    default: cost.cycles += kOpCycles * width;
  }
  cost.cycles = std::max(cost.cycles, 0.0);
}

}  // namespace

Cost cost_of(const Expr& expr) {
  Cost cost;
  for_each_expr(expr, [&](const Expr& node) { add(cost, node); });
  return cost;
}

Cost cost_of(const Stmt& stmt) {
  Cost cost;
  for_each_expr(stmt, [&](const Expr& node) { add(cost, node); });
  for_each_stmt(stmt, [&](const Stmt& inner) { cost.cycles += as<Store>(inner) ? kAccessCycles : 0; });
  return cost;
}

bool may_be_at_most(const Size& size, std::int64_t most) {
  return provably_le(
      map_leaves(size, [](const Size& leaf) { return Size(std::max<std::int64_t>(interval_of(leaf).low, 1)); }), most);
}

Size work_of(const Size& elements, double cycles) {
  constexpr int kTicksPerCycle = 4;
  return elements * std::max<std::int64_t>(std::lround(cycles * kTicksPerCycle), 1) / (kTicksPerCycle * kCostLanes);
}

}  // namespace tenfuse
