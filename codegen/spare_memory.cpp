#include "codegen/spare_memory.h"

#include <sys/mman.h>

#include "core/fail.h"

namespace tenfuse::codegen {

void require_spare_memory(std::span<const linear::Function> functions, std::size_t data_bytes) {
  // Enough for the compiles on other threads too, which may have asked just before.
  constexpr std::size_t kUsualBytes = std::size_t{32} << 20U;
  // LLVM holds the IR of all functions and compiles one at a time. It copies data through two buffers that double.
  constexpr std::size_t kIrBytesPerInstruction = 1024;
  constexpr std::size_t kCompileBytesPerInstruction = 6144;
  constexpr std::size_t kCopiesOfData = 5;
  std::size_t bytes = kUsualBytes + kCopiesOfData * data_bytes;
  std::size_t longest = 0;
  for (const linear::Function& function : functions) {
    bytes += kIrBytesPerInstruction * function.instructions.size();
    for (const Tensor& table : function.constants) bytes += kCopiesOfData * table.span_bytes();
    longest = std::max(longest, function.instructions.size());
  }
  bytes += kCompileBytesPerInstruction * longest;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fail("out of memory: generating code needs {} MiB to spare", bytes >> 20U);
  munmap(pages, bytes);
}

}  // namespace tenfuse::codegen
