#pragma once

// What a graph may hold at most. docs/limits.md lists these.

#include <cstddef>

#include "tenfuse/size.h"

namespace tenfuse::ir {

inline constexpr std::size_t kMaxTextBytes = std::size_t{1} << 30U;
inline constexpr int kMaxNodes = 1'000'000;
/// Of blocks, types, lists and size expressions.
inline constexpr int kMaxNesting = 200;
inline constexpr int kMaxRank = 64;
/// Terms in one size, once it is multiplied out; and with those inside its products, quotients, minima and maxima.
inline constexpr int kMaxSizeTerms = 64;
inline constexpr int kMaxSizeTermsInAll = 4096;
/// Nodes that the loops of one graph may unroll to. An iteration counts as a node too.
inline constexpr int kMaxUnrolledNodes = 200'000;

/// Values in one list or tuple, those of the lists in it included; and in all that a script builds on its way.
inline constexpr int kMaxListValues = 100'000;
inline constexpr int kMaxListValuesInAll = 2'000'000;

void check_text_bytes(std::size_t bytes, const std::string& file);

/// Throws an `Error` with no place.
void require_within_limits(const Size& size);

}  // namespace tenfuse::ir
