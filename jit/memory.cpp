#include "jit/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/fail.h"
#include "jit/process.h"

namespace tenfuse::jit {
namespace {

/// From this size, memory is mapped rather than taken from the heap.
constexpr std::size_t kMappedBytes = kHugePage / 2;
constexpr std::size_t kMaxBlockBytes = std::size_t{1} << 46U;

[[noreturn]] void fail_to_allocate(std::size_t bytes) { fail("out of memory: cannot allocate {} bytes", bytes); }

/// Null on failure.
char* allocate(std::size_t bytes) {
  if (bytes < kMappedBytes) return static_cast<char*>(std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment)));
  return map_huge_pages(bytes);
}

void deallocate(void* memory, std::size_t bytes) {
  if (bytes < kMappedBytes) return std::free(memory);
  munmap(memory, round_up(bytes, kHugePage));
}

/// Stands before the data.
struct alignas(kAlignment) Block {
  std::size_t bytes = 0;
};

/// The free blocks, oldest first. It is guarded by `process_mutex`.
struct Pool {
  struct Entry {
    Block* block = nullptr;
    /// So that a search touches no cold block.
    std::size_t bytes = 0;
  };

  std::array<Entry, kMaxPooledBlocks + 1> entries;
  std::size_t bytes = 0;
  int blocks = 0;

  void add(Block* block) {
    entries[blocks++] = {block, block->bytes};
    bytes += block->bytes;
  }

  Block* take(int position) {
    const Entry taken = entries[position];
    std::shift_left(entries.begin() + position, entries.begin() + blocks--, 1);
    bytes -= taken.bytes;
    return taken.block;
  }
};

constinit Pool pool;

/// Eight sizes to each doubling, so that blocks serve again when shapes vary a little.
std::size_t size_class(std::size_t bytes) { return round_up(bytes, std::max(std::bit_floor(bytes) / 8, kAlignment)); }

void shrink_pool(std::unique_lock<std::mutex>& lock, std::size_t max_bytes) {
  while (pool.blocks > kMaxPooledBlocks || pool.bytes > max_bytes) {
    Block* oldest = pool.take(0);
    lock.unlock();
    deallocate(oldest, oldest->bytes);
    lock.lock();
  }
}

char* allocate_or_fail(std::size_t bytes) {
  if (char* memory = allocate(bytes)) return memory;
  std::unique_lock lock(process_mutex());
  shrink_pool(lock, 0);
  lock.unlock();
  if (char* memory = allocate(bytes)) return memory;
  fail_to_allocate(bytes);
}

}  // namespace

char* map_huge_pages(std::size_t bytes) {
  const std::size_t length = round_up(bytes, kHugePage);
  void* mapped = mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(mapped) % kHugePage;
  char* aligned = static_cast<char*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(aligned + length, kHugePage - skipped);
  // A last huge page is used only where at least half of it is wanted.
  madvise(aligned, (bytes + kHugePage / 2) / kHugePage * kHugePage, MADV_HUGEPAGE);
  return aligned;
}

std::shared_ptr<char> allocate_zeroed(std::size_t bytes) {
  if (bytes > kMaxBlockBytes) fail_to_allocate(bytes);
  char* memory = allocate_or_fail(bytes);
  if (bytes < kMappedBytes) std::memset(memory, 0, bytes);
  return {memory, [bytes](char* owned) { deallocate(owned, bytes); }};
}

void* acquire_block(std::size_t bytes) {
  if (bytes > kMaxBlockBytes) fail_to_allocate(bytes);
  const std::size_t total = size_class(bytes) + sizeof(Block);
  {
    const std::scoped_lock lock(process_mutex());
    for (int position = pool.blocks - 1; position >= 0; --position) {
      if (pool.entries[position].bytes == total) return pool.take(position) + 1;
    }
  }
  return new (allocate_or_fail(total)) Block{total} + 1;
}

void release_block(void* data) noexcept {
  Block* block = static_cast<Block*>(data) - 1;
  if (block->bytes > kMaxPooledBytes) return deallocate(block, block->bytes);
  std::unique_lock lock(process_mutex());
  pool.add(block);
  shrink_pool(lock, kMaxPooledBytes);
}

std::size_t pooled_bytes() {
  const std::scoped_lock lock(process_mutex());
  return pool.bytes;
}

}  // namespace tenfuse::jit
