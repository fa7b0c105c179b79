// Chooses how many queries an attention takes at a time, and its register tiles, from its shape and the target alone.
//
//   512 queries, heads of 64, AVX2    =>    16 queries along the vector
//   1 query                           =>    the keys along the vector

#include "lower/schedule/attention_choice.h"

#include <algorithm>

#include "loops/online_softmax.h"
#include "lower/cost.h"

namespace tenfuse {

// A tile of scores writes all its rows.
static_assert(kKeyBlock % kTileRows == 0);

AttentionChoice choose_attention(const AttentionShape& shape, const Target& target) {
  // Wider heads are cut into equal parts, each of which computes the scores again. An unknown head is seldom wide.
  constexpr std::int64_t kMostChannels = 512;
  constexpr std::int64_t kUnknownChannels = 256;
  const std::int64_t channels = std::max<std::int64_t>(
      shape.channels.as_constant().value_or(std::min(interval_of(shape.channels).high, kUnknownChannels)), 1);
  const std::int64_t parts = (channels + kMostChannels - 1) / kMostChannels;
  AttentionChoice choice{.channels = (channels + parts - 1) / parts,
                         .depth = std::clamp<std::int64_t>(interval_of(shape.depth).high, 1, kDepthRun)};
  choice.channel_rows = tile_rows(choice.channels);
  // For each query, the stack holds itself, each level's sums, a block of scores and two of the bias.
  const int levels = provably_le(shape.keys, kKeyBlock * kSumBlock) ? 1 : 2;
  const std::int64_t query_bytes = (choice.depth + levels * choice.channels + 3 * kKeyBlock) * size_of(shape.dtype);
  if (shape.has_few_queries || provably_lt(shape.queries, kFewestLanes)) {
    if (query_bytes * shape.sharing_heads <= kStackBytes) choice.heads = shape.sharing_heads;
    // The other registers hold what the heads share. Keys take more of them, to be transposed.
    constexpr int kMostScoreVectors = 3;
    const int registers = target.vector_registers() / (size_of(shape.dtype) == 8 ? 2 : 1);
    choice.score_vectors = std::clamp(registers / 2 / choice.heads, 1, kMostScoreVectors);
    choice.channel_vectors = std::clamp(registers * 3 / 4 / choice.heads, 1, kSumsInFlight);
  } else {
    // The queries of a task must agree on their last key.
    choice.lanes = std::min<int>(tile_lanes(target, shape.dtype), kCausalStep);
    while (choice.lanes > kFewestLanes &&
           (query_bytes * choice.lanes > kStackBytes || provably_le(shape.queries, choice.lanes / 2))) {
      choice.lanes /= 2;
    }
  }
  // A cache has far more keys than a call has queries, and most of them may be hidden.
  constexpr int kKeysPerQuery = 4;
  choice.converts_first = choice.lanes > 1 && provably_le(shape.keys, shape.queries * kKeysPerQuery);
  // The softmax of one score costs as much as so many FMAs.
  constexpr int kSoftmaxSteps = 24;
  const Size lanes = shape.batches * ceil_div(shape.queries, choice.lanes) * std::max(choice.lanes, kFewestLanes);
  choice.work = work_of(lanes * shape.keys * ((shape.depth + kSoftmaxSteps) * parts + shape.channels), kOpCycles);
  return choice;
}

}  // namespace tenfuse
