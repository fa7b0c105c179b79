#pragma once

// An object's weights, as they lie within it or in their own file. docs/aot.md has the format.

#include <map>

#include "tenfuse/tensor.h"

namespace tenfuse::jit {

inline constexpr std::string_view kWeightsMagic = "tenfuseW";
inline constexpr std::uint64_t kWeightsFormat = 1;

/// It copies nothing, and keeps each tensor alive.
class WeightsImage {
 public:
  /// The offset of the tensor's memory. Equal bytes are kept once.
  std::int64_t add(const Tensor& tensor);

  std::int64_t bytes() const { return bytes_; }
  std::string header() const;
  /// All that follows the header.
  std::vector<std::string_view> pieces() const;

 private:
  static constexpr std::int64_t kHeaderBytes = 64;

  /// By offset.
  std::map<std::int64_t, Tensor> tensors_;
  std::map<std::pair<const void*, std::size_t>, std::int64_t> by_address_;
  std::multimap<std::string, std::int64_t> by_digest_;
  /// Of each tensor, in order.
  std::string digests_;
  std::int64_t bytes_ = kHeaderBytes;
};

}  // namespace tenfuse::jit
