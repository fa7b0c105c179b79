#pragma once

// What ONNX's and ONNX Runtime's attention ops share.

#include "io/onnx/node.h"

namespace tenfuse::io::onnx {

/// [batch, position, heads * depth] as [batch, heads, position, depth], and back.
Array split_heads(const Array& x, const Size& heads);
Array merge_heads(const Array& x);

/// Its operands have their heads split. Several heads of the query may share one of the key and the value.
struct Attending {
  /// Adds to the scores; or, for bools, hides where they are false.
  void add_mask(const Array& mask);
  /// Hides the keys that lie more than `behind` before a query, or more than `ahead` after it; -1 is no limit. The
  /// first query is at the key `offset`, a size or a tensor with one for each sequence.
  void limit_to_band(const Array& offset, std::int64_t behind, std::int64_t ahead);

  /// A query that sees no key gets zeros.
  Array result() const;
  /// The scores: capped, then with the masks, then as weights.
  Arrays stages() const;

  Array query;
  Array key;
  Array value;
  /// By default, one over the root of the depth.
  std::optional<double> scale;
  /// If positive, the scores pass through a tanh of this height.
  double cap = 0;
  Array bias;
  /// Query i sees the keys up to i.
  bool is_causal = false;
};

/// Turns the first channels of `x`, in pairs, by angles that broadcast to them.
Array rotate(const Array& x, const Array& cos, const Array& sin, bool is_interleaved);

}  // namespace tenfuse::io::onnx
