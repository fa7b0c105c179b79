#pragma once

// Rolling like pieces of a cut loop into one loop over a table, so that a cat of many operands is compiled once.

#include "lower/schedule/arguments.h"

namespace tenfuse {

/// Equal for bodies that differ only in their constants, their indices' coefficients and their arguments. Nothing for a
/// body that is more than stores.
std::optional<std::uint64_t> likeness_of(const Stmt& body, const Arguments& arguments);

/// One body that is `bodies[k]` where the symbol `which` is k. They all have one likeness.
Stmt reroll(const std::vector<Stmt>& bodies, const Size& which);

/// `values[which]`, read from a constant table unless they step evenly.
Size look_up(const std::vector<std::int64_t>& values, const Size& which);

}  // namespace tenfuse
