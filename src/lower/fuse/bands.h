#pragma once

// The geometry of a block whose GEMM is read through a window, as a depthwise convolution reads a 1x1 one.

#include "lower/fuse/group.h"

namespace tenfuse {

/// So many rows pay for reading the weight.
inline constexpr std::int64_t kFewestBlockRows = 4 * kTileRows;
/// The blocks are all that threads can share.
inline constexpr std::int64_t kFewestBlocks = 28;

/// How a reader's variable goes along one of a GEMM's row axes. Its point `p` reads from `scale * p + low` to
/// `scale * p + high`, in a buffer that has `before` and `after` more indices than the GEMM's result.
struct Halo {
  Size row;
  Size var;
  int axis = 0;
  std::int64_t scale = 1;
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t before = 0;
  std::int64_t after = 0;

  /// How many indices `count` points in a row read.
  std::int64_t span(std::int64_t count) const { return (count - 1) * scale + high - low + 1; }
  /// How many of the GEMM's a block computes for those.
  std::int64_t rows(std::int64_t count) const { return std::min(span(count), row.end().as_constant().value_or(1)); }
};

/// Whether the group only puts constants around `result`.
bool is_pad_of(const Group& group, const Buffer& result);

/// One for each row axis of `gemm`, or none at all. `reader` reads its member `result` through `pad`, if that is not
/// null.
std::vector<Halo> find_halos(const Group& gemm, const Member& result, const Group* pad, const Group& reader);

/// A block's extent along each halo's variable, if keeping `result` in the cache pays for the halos, which each block
/// computes again.
std::optional<Shape> choose_band(const Gemm& gemm, const Buffer& result, const std::vector<Halo>& halos,
                                 const Target& target);

}  // namespace tenfuse
