#pragma once

// The int8 and int4 weights of `quantize`, and the products with them. docs/numerics.md has the formats, which are
// stored.

#include "ops/views.h"

namespace tenfuse::ops {

/// The elements along the depth that share a scale.
constexpr int block_size_of(int bits) { return bits == 8 ? 64 : 32; }

/// A weight of [outputs, depth].
struct BlockWeight {
  int bits = 8;
  /// int32 [outputs, words].
  Buffer words;
  /// int16 [outputs, blocks]; for four bits, int32 too.
  Buffer scales;
  /// float32 [1 or 2, depth]: for each input channel a scale, which moves from the weight into the input, and perhaps a
  /// centre, which is multiplied in float.
  Buffer channels;
  /// The value that it stands for in the graph.
  Buffer decoded;
};

BlockWeight to_blocks(const Buffer& weight, int bits);
/// The weight as floats, with `sizes` that hold [outputs, depth].
TensorValue from_blocks(const Call& call, BlockWeight weight, const Sizes& sizes, DType dtype);

/// Null unless `from_blocks` gave this very value.
const BlockWeight* blocks_in(const Value& weight);
/// Some outputs of a weight, which stay in blocks if it is.
Value outputs_of(const Call& call, const Value& weight, const Span& span);

/// `x` of [..., depth] times the weight's transpose, in float32. Each row of `x` is quantized on its own.
Buffer multiply_by_blocks(const Buffer& x, const BlockWeight& weight);

}  // namespace tenfuse::ops
