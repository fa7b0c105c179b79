#include "codegen/spare_memory.h"

#include <sys/mman.h>

#include "core/fail.h"

namespace tenfuse::codegen {

void require_spare_memory(std::size_t bytes) {
  // Enough for the compiles on other threads too, which may have asked just before.
  constexpr std::size_t kUsualBytes = std::size_t{32} << 20U;
  bytes += kUsualBytes;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fail("out of memory: generating code needs {} MiB to spare", bytes >> 20U);
  munmap(pages, bytes);
}

}  // namespace tenfuse::codegen
