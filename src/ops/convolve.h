#pragma once

// Convolution over any number of spatial axes. The operands are [batch, channel, spatial...].

#include "ops/blocks.h"

namespace tenfuse::ops {

/// One entry for each spatial axis.
struct Window {
  Sizes stride;
  Sizes before;
  Sizes after;
  Sizes dilation;
};

/// Argument `k` for each of `count` spatial axes, none below `least`; one number serves for all.
Sizes per_axis(const Call& call, int k, int count, std::int64_t least, const char* what);

/// The sums, in the accumulator's dtype. The weight is [out channels, in channels of a group, spatial...].
Buffer convolve(const Call& call, const Buffer& x, const Buffer& weight, const Window& window, const Size& groups,
                MemoryFormat format = MemoryFormat::contiguous);

/// The int32 sums of bytes, in one group. `words` has the weight's input channels in fours, as `to_words` gives them.
Buffer convolve_bytes(const Call& call, const Buffer& x, const Buffer& words, const Window& window,
                      const Expr& padding);

/// With a kernel of one pixel, one group and no padding.
Buffer convolve_pointwise(const Call& call, const Buffer& x, const BlockWeight& weight, const Window& window);

/// The transpose of `convolve`, whose weight has the channel axes the other way round. `before` and `after` are cut
/// off the result; a negative `after` adds zeros.
Buffer convolve_transposed(const Call& call, const Buffer& x, const Buffer& weight, const Window& window,
                           const Size& groups);

}  // namespace tenfuse::ops
