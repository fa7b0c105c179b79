#pragma once

// Reductions in a fixed order, which follows from the logical axes alone: never from the strides, from the size of an
// axis that is kept, or from whether a size is symbolic.

#include "ops/build.h"

namespace tenfuse::ops {

using Axes = std::vector<int>;

enum class Combine : std::uint8_t {
  sum,
  product,
  /// NaN wins in these two. On bools they are `any` and `all`.
  maximum,
  minimum,
  /// A `maximum` in which the earlier of +0 and -0 wins, in a sequential order.
  first_maximum,
  /// A maximum that may drop a NaN, for where NaN reaches the result another way.
  plain_maximum,
};

/// The axes from `first` to the last of `rank`.
Axes axes_from(int first, int rank);
/// All but axis 1.
Axes axes_beside_channels(int rank);

/// The number of elements that a reduction combines.
Size count_of(const Buffer& x, const Axes& axes);

/// Combines in the dtype of `x`, and removes `axes`, which are sorted.
Buffer reduced(const Buffer& x, const Axes& axes, Combine combine);
/// A view of such a result with the axes back, of size 1.
Buffer with_axes_kept(const Buffer& result, const Axes& axes);
inline Buffer reduced_keeping(const Buffer& x, const Axes& axes, Combine combine) {
  return with_axes_kept(reduced(x, axes, combine), axes);
}

/// These keep the axes. `x` is float or double.
Buffer mean_of(const Buffer& x, const Axes& axes);
/// The mean, for subtracting: of equal elements it is that very element. It is 0 where there are none.
Buffer centre_of(const Buffer& x, const Axes& axes);
Buffer mean_square_of(const Buffer& x, const Axes& axes);

/// One accumulator for each point of `axes` takes `term` over `inner_axes` in order.
Buffer sequential(std::string name, Sizes axes, Sizes inner_axes, Expr term, Combine combine, Sizes strides = {});

/// The sum of `left * right` over `inner_axes`. The operands' dtype gives the accumulator's.
Definition contraction(Sizes axes, Sizes inner_axes, const Expr& left, const Expr& right);
Buffer contracted(std::string name, Definition definition, Sizes strides = {});

/// The parts of a softmax: `exp(x - shift)`, and its `sum`. The last two keep the axes.
struct Exponentials {
  Buffer terms;
  Buffer shift;
  Buffer sum;

  /// The rows that are not shifted by their maximum, and so give no NaN for it.
  enum class Unshifted : std::uint8_t { none, all_minus_infinity, any_infinite_maximum };

  Exponentials(const Buffer& x, const Axes& axes, Unshifted unshifted);
  /// A row whose sum is 0 gives zeros.
  Buffer normalized() const;
  Buffer log_sum() const;
};

}  // namespace tenfuse::ops
