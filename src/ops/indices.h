#pragma once

// Indices that come from data. A bad one is an error at the call, and never a wild access.

#include "ops/build.h"

namespace tenfuse::ops {

void expect_index_dtype(const Buffer& indices);

/// A tensor of positions along an axis of `size`.
class Indices {
 public:
  enum class Negative : std::uint8_t { refused, from_the_end };

  Indices(const Call& call, const Buffer& given, Size size, Negative negative = Negative::refused);

  const Sizes& sizes() const { return safe_.sizes(); }
  /// The position that broadcasting puts at `i`.
  Size at(const Sizes& i) const { return to_index(element(safe_, i), 0, size_); }

 private:
  Buffer safe_;
  Size size_;
};

/// What `x[i, :, j]` addresses, for tensors `i` and `j`.
class TensorIndex {
 public:
  /// An undefined buffer among `indices` stands for a whole axis, and a mask for as many as it has.
  TensorIndex(const Call& call, const Buffer& x, const std::vector<Buffer>& indices);

  /// Of the elements that are picked.
  const Sizes& sizes() const { return sizes_; }
  Sizes strides() const;
  /// Where in `x` the picked element `i` is.
  Sizes source(const Sizes& i) const;

 private:
  Buffer x_;
  std::vector<Buffer> given_;
  /// For each axis of `x`.
  std::vector<std::optional<Indices>> indices_;
  /// Where the indices' broadcast sizes stand among `sizes_`.
  int begin_ = 0;
  int end_ = 0;
  Sizes sizes_;
};

/// A 0-d tensor as a 1-d one.
Buffer at_least_1d(const Buffer& x);

/// Requires that `index` have the rank of `x`, and be no larger on any axis but `free_axis`.
void require_within(const Call& call, const Buffer& index, const Buffer& x, int free_axis);

}  // namespace tenfuse::ops
