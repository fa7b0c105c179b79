#pragma once

#include "io/onnx/node.h"

namespace tenfuse::io::onnx {

/// A convolution's or a pooling's window, with one entry for each spatial axis.
struct Window {
  /// From the attributes. `auto_pad` is worked out for an input of the sizes `image`, unless that is empty.
  Window(Node& n, Sizes kernel_sizes, const Sizes& image);

  /// The elements from its first tap to its last.
  Size reach(std::size_t k) const { return (kernel[k] - 1) * dilations[k] + 1; }

  /// ATen pads both sides alike. Where they differ, this pads `x` and leaves the window with no padding.
  Array with_even_padding(const Array& x, const Array& value);

  Sizes kernel;
  Sizes strides;
  Sizes dilations;
  Sizes before;
  Sizes after;
};

/// That of `Conv` and its integer forms.
Window window_for(Node& n, const Array& x, const Array& weight);

/// The bias may be left out.
Array convolve(const Array& x, const Array& weight, const Array& bias, Window window, std::int64_t groups);

/// `AveragePool` of `x`.
Array average_pool(Node& n, const Array& x);

}  // namespace tenfuse::io::onnx
