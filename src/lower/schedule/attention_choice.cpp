// Chooses how many queries an attention takes at a time, and its register tiles, from its shape and the target alone.
//
//   512 queries, heads of 64, AVX2    =>    16 queries along the vector
//   1 query                           =>    the keys along the vector

#include "lower/schedule/attention_choice.h"

#include <algorithm>

#include "loops/definition.h"
#include "lower/cost.h"

namespace tenfuse {

// A tile of scores writes all its rows.
static_assert(kKeyBlock % kTileRows == 0);

AttentionChoice choose_attention(const AttentionShape& shape, const Target& target) {
  AttentionChoice choice{.channel_rows = tile_rows(shape.channels)};
  if (!provably_lt(shape.queries, kFewestLanes)) {
    // For each query, the stack holds itself, two levels of sums, and a block of scores with room to spare.
    const Size query_bytes = (shape.depth + 2 * shape.channels + 2 * kKeyBlock) * size_of(shape.dtype);
    // The queries of a task must agree on their last key.
    choice.lanes = std::min<int>(tile_lanes(target, shape.dtype), kCausalStep);
    while (choice.lanes > kFewestLanes &&
           (!provably_le(query_bytes * choice.lanes, kStackBytes) || provably_le(shape.queries, choice.lanes / 2))) {
      choice.lanes /= 2;
    }
  }
  // The softmax of one score costs as much as so many FMAs.
  constexpr int kSoftmaxSteps = 24;
  const Size lanes = shape.batches * ceil_div(shape.queries, choice.lanes) * std::max(choice.lanes, kFewestLanes);
  choice.work = work_of(lanes * shape.keys * (shape.depth + shape.channels + kSoftmaxSteps), kOpCycles);
  return choice;
}

}  // namespace tenfuse
