#pragma once

// The order of an attention. For each block of keys, a query raises its running maximum, scales down what it has summed
// so far, and adds the block's weights and weighted values. As in a contraction, blocks make a group, and groups the
// result.

#include "loops/blocked_sum.h"

namespace tenfuse {

/// These fix the bits: the keys in a block, and the products that a score sums from zero before it adds them up.
inline constexpr std::int64_t kKeyBlock = 132;
inline constexpr std::int64_t kDepthRun = 512;
/// So many queries visit the same keys, and weigh by 0 those that are hidden from some of them.
inline constexpr std::int64_t kCausalStep = 32;

/// The loop variables for one query, or for several that lie within one `kCausalStep`. A level that is sure to run once
/// is the constant 0.
struct OnlineSoftmax {
  Size group;
  Size block;
  /// Within the block, which begins at `first_key`.
  Size key;
  Size first_key;
  Size run;
  /// Within the run.
  Size depth;

  OnlineSoftmax(const Attention& attention, const Size& query_axis, const Size& query);

  /// `operand`, which is one of the attention's, at these variables.
  Expr at(const Expr& operand) const { return substitute(operand, positions_); }
  /// From the product of `query` and the key, and their bias if there is one.
  Expr score(const Attention& attention, const Expr& product, const Expr& bias, const Size& query) const;
  /// `body` for the blocks that the queries see.
  Stmt over_blocks(const Stmt& body) const;

 private:
  Substitution positions_;
  Expr is_visible_;
};

/// What scores are taken relative to. While a query has seen only -inf, its weights are zeros and not NaN.
Expr shift_for(const Expr& running_max);

/// What a query's weighted values are multiplied by in the end.
Expr normalizer(const Attention& attention, const Expr& total_weight);

/// The plain loops that fill an attention's buffer.
Stmt attend_plainly(const Buffer& buffer);

}  // namespace tenfuse
