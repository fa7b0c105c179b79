#include "io/stored_tensor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "core/layout.h"
#include "graph/limits.h"

namespace tenfuse::io {
namespace {

/// Sizes of 0 count as 1 here, so that an empty tensor's strides cannot overflow either.
void check_sizes(std::string_view name, DType dtype, const Shape& sizes) {
  if (sizes.size() > ir::kMaxRank) fail("'{}' has {} axes, and the limit is {}", name, sizes.size(), ir::kMaxRank);
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t size : sizes) {
    if (size < 0) fail("damaged: '{}' has the sizes {}", name, to_string(sizes));
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes) || bytes > kMaxFileBytes) {
      fail("'{}' has the sizes {}, and the limit is {} bytes", name, to_string(sizes), kMaxFileBytes);
    }
  }
}

}  // namespace

void check_layout(std::string_view name, DType dtype, const Shape& sizes, const Shape& strides) {
  check_sizes(name, dtype, sizes);
  const auto is_wrong = [](std::int64_t stride) { return stride < 0 || std::cmp_greater(stride, kMaxFileBytes); };
  if (strides.size() != sizes.size() || std::ranges::any_of(strides, is_wrong)) {
    fail("damaged: '{}' has the sizes {} and the strides {}", name, to_string(sizes), to_string(strides));
  }
}

Tensor stored_tensor(const File& file, std::string_view name, DType dtype, Shape sizes, Shape strides,
                     std::int64_t offset) {
  check_sizes(name, dtype, sizes);
  if (strides.empty()) strides = contiguous_strides(sizes);
  check_layout(name, dtype, sizes, strides);
  if (offset < 0) fail("damaged: '{}' has the offset {}", name, offset);
  if (std::ranges::count(sizes, 0) > 0) return Tensor::empty(dtype, std::move(sizes));

  const std::size_t width = size_of(dtype);
  __int128_t end = __int128_t{offset} + 1;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) end += __int128_t{sizes[axis] - 1} * strides[axis];
  if (end > file.bytes.size() / width) {
    fail("damaged or cut short: '{}' is {}{}, but has only {} bytes", name, name_of(dtype), to_string(sizes),
         file.bytes.size());
  }
  const std::string_view bytes = file.bytes.substr(offset * width, static_cast<std::size_t>(end - offset) * width);
  // Any byte but zero is true, and ours is 1.
  const bool has_other_truths =
      dtype == DType::boolean && std::ranges::any_of(bytes, [](char byte) { return byte != 0 && byte != 1; });
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % width == 0 && !has_other_truths) {
    return {const_cast<char*>(bytes.data()), dtype, std::move(sizes), std::move(strides), file.storage};
  }
  const Tensor aligned = Tensor::empty(dtype, {static_cast<std::int64_t>(end - offset)});
  std::memcpy(aligned.data(), bytes.data(), bytes.size());
  if (has_other_truths) std::ranges::transform(bytes, aligned.data_as<bool>(), [](char byte) { return byte != 0; });
  return {aligned.data(), dtype, std::move(sizes), std::move(strides), aligned.storage()};
}

}  // namespace tenfuse::io
