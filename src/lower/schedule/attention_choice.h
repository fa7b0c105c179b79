#pragma once

// The schedule of an attention. It changes no bit.

#include "lower/schedule/gemm_choice.h"

namespace tenfuse {

/// Each needs a register for its sums.
inline constexpr int kMostHeads = 8;

struct AttentionShape {
  Size queries;
  Size keys;
  /// The head sizes: of queries and keys, and of values.
  Size depth;
  Size channels;
  Size batches = 1;
  DType dtype = DType::float32;
  /// The queries are symbolic, and this is for the calls that have too few for a vector.
  bool has_few_queries = false;
  /// So many neighbouring heads have the same keys and values.
  int sharing_heads = 1;
};

struct AttentionChoice {
  /// The queries of one task, which lie along the vector. With 1, the keys and the channels do instead.
  int lanes = 1;
  /// With one query: the heads of one task.
  int heads = 1;
  /// The most channels of one task, and the most of a query's elements that it holds at once, on its stack.
  std::int64_t channels = 0;
  std::int64_t depth = 0;
  /// The heights of the register tiles that make scores and that accumulate values.
  int key_rows = kTileRows;
  int channel_rows = kTileRows;
  /// With one query: the vectors computed side by side, of scores, of sums, and where sums are only copied.
  int score_vectors = 1;
  int channel_vectors = 1;
  int copied_vectors = 4;
  /// Narrow keys and values are widened once, in memory, and not by each task.
  bool converts_first = false;
  /// See `Launch::work`.
  Size work;
};

AttentionChoice choose_attention(const AttentionShape& shape, const Target& target);

}  // namespace tenfuse
