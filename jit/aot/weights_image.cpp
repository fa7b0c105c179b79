#include "jit/aot/weights_image.h"

#include <array>
#include <bit>

#include "codegen/object/object.h"
#include "core/interrupt.h"
#include "jit/disk_cache.h"
#include "jit/memory.h"
#include "jit/shared_weights.h"

namespace tenfuse::jit {
namespace {

std::string_view memory_of(const Tensor& tensor) { return {tensor.data_as<char>(), tensor.span_bytes()}; }

}  // namespace

std::int64_t WeightsImage::add(const Tensor& tensor) {
  const std::string_view memory = memory_of(tensor);
  if (memory.empty()) return 0;
  if (const auto known = by_address_.find({memory.data(), memory.size()}); known != by_address_.end())
    return known->second;
  poll_interrupt();
  const std::string digest = digest_of(memory);
  evict(tensor, memory.size());
  // The digest is quick, and no proof against a file that was made to collide.
  for (auto [like, end] = by_digest_.equal_range(digest); like != end; ++like) {
    if (have_same_bytes(tensors_.at(like->second), tensor)) return like->second;
  }
  const std::int64_t offset = bytes_;
  bytes_ += static_cast<std::int64_t>(round_up(memory.size(), codegen::kObjectAlignment));
  tensors_.emplace(offset, tensor);
  by_address_.emplace(std::pair(memory.data(), memory.size()), offset);
  by_digest_.emplace(digest, offset);
  digests_ += digest;
  return offset;
}

std::string WeightsImage::header() const {
  static_assert(std::endian::native == std::endian::little);
  std::string header(kWeightsMagic);
  for (const std::uint64_t number : {kWeightsFormat, static_cast<std::uint64_t>(bytes_), std::uint64_t{0}})
    header.append(std::bit_cast<std::array<char, sizeof number>>(number).data(), sizeof number);
  return header + digest_of(digests_);
}

std::vector<std::string_view> WeightsImage::pieces() const {
  static constexpr std::array<char, codegen::kObjectAlignment> kZeros{};
  std::vector<std::string_view> pieces;
  for (const auto& [offset, tensor] : tensors_) {
    const std::size_t bytes = pieces.emplace_back(memory_of(tensor)).size();
    pieces.emplace_back(kZeros.data(), round_up(bytes, kZeros.size()) - bytes);
  }
  return pieces;
}

}  // namespace tenfuse::jit
