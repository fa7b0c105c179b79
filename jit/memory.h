#pragma once

// Memory for tensors. All of it is aligned to 64 bytes, and a lack of it is an `Error`.

#include <array>
#include <cstddef>
#include <memory>

namespace tenfuse::jit {

inline constexpr std::size_t kAlignment = 64;
inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;
/// The most that the pool keeps for reuse.
inline constexpr std::size_t kMaxPooledBytes = std::size_t{512} << 20U;
inline constexpr int kMaxPooledBlocks = 256;

constexpr std::size_t round_up(std::size_t bytes, std::size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

/// Whole huge pages, for `munmap` to free. Null on failure.
char* map_huge_pages(std::size_t bytes);

/// Zeroed memory from the system, on huge pages if it is large.
std::shared_ptr<char> allocate_zeroed(std::size_t bytes);

/// Memory from the process's pool, since fresh pages cost more than most kernels. What was released last comes first.
void* acquire_block(std::size_t bytes);
void release_block(void* data) noexcept;

/// The bytes that wait in the pool.
std::size_t pooled_bytes();

struct ReleaseBlock {
  void operator()(void* data) const noexcept { release_block(data); }
};
using PooledBlock = std::unique_ptr<void, ReleaseBlock>;

/// An array for the length of a call, not initialised: on the stack if it is short, and else from the pool.
template <typename Element, std::size_t kOnStack>
class Scratch {
 public:
  explicit Scratch(std::size_t size) : block_(size > kOnStack ? acquire_block(size * sizeof(Element)) : nullptr) {}

  Element* data() { return block_ ? static_cast<Element*>(block_.get()) : on_stack_.data(); }

 private:
  alignas(kAlignment) std::array<Element, kOnStack> on_stack_;
  PooledBlock block_;
};

}  // namespace tenfuse::jit
