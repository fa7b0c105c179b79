#pragma once

#include "ops/call.h"

namespace tenfuse::ops {

/// A complex tensor. With no imaginary part it is real.
struct Complex {
  Buffer real;
  Buffer imaginary;

  const Sizes& sizes() const { return real.sizes(); }
  int rank() const { return real.rank(); }
  /// `change` of each part.
  template <typename Change>
  Complex each(const Change& change) const {
    return {change(real), imaginary.defined() ? change(imaginary) : Buffer()};
  }
};

/// With broadcasting and promotion.
Complex multiplied(const Call& call, const Complex& a, const Complex& b);

/// The first `count` terms of the discrete Fourier transform along the last axis, whose size is a constant. Neither
/// direction is scaled.
Complex fourier_transform(const Call& call, const Complex& x, std::int64_t count, bool is_inverse);

}  // namespace tenfuse::ops
