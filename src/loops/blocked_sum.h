#pragma once

// The order of a contraction's sum. One accumulator would err in proportion to the number of terms, so a float sum has
// three levels, each from zero and in order: terms make a block, blocks a group, and groups the result.

#include "loops/definition.h"

namespace tenfuse {

/// The most terms in a block, and blocks in a group. They fix the bits. With these, a sum of up to a million terms errs
/// about as much as a BLAS's.
inline constexpr std::int64_t kSumBlock = 64;

/// Loop variables over the tiles of a box and within one, and each axis that was cut in those.
struct Tiles {
  Sizes outer;
  Sizes inner;
  Substitution positions;
};

/// Cuts the box of `axes` into tiles of at most `most` consecutive points.
Tiles tiles_of(const Sizes& axes, std::int64_t most);

/// The loop variables of each level, from the outermost. Each level is a box of consecutive positions in row-major
/// order: as many indices of each axis as fit. A level that is sure to run once has no variable.
struct BlockedSum {
  Sizes groups;
  Sizes blocks;
  Sizes terms;
  /// Each inner axis in those variables.
  Substitution positions;

  /// Integers do not round, and have terms alone; so has a sum that is not blocked.
  explicit BlockedSum(const Contraction& contraction);
};

/// What an outer level starts from. Adding to it changes no bit, not even a zero's sign, so a level that runs once is
/// the same as none.
inline constexpr double kEmptySum = -0.0;

/// One element of a contraction, and then what `finish` makes of it. `over_terms` puts the loops of a block around a
/// statement. The accumulators' names begin with `name`.
Stmt sum_in_blocks(const Contraction& contraction, const std::string& name,
                   const std::function<Stmt(const Sizes&, Stmt)>& over_terms,
                   const std::function<Stmt(const Expr&)>& finish);

}  // namespace tenfuse
