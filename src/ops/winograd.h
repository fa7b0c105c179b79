#pragma once

#include "ops/convolve.h"

namespace tenfuse::ops {

/// As `convolve`, for a 3x3 kernel with no stride, dilation or groups, by Winograd's F(2x2, 3x3).
Buffer convolve_winograd(const Call& call, const Buffer& x, const Buffer& weight, const Sizes& padding);

}  // namespace tenfuse::ops
