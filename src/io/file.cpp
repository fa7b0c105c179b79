#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/interrupt.h"
#include "io/descriptor.h"

namespace tenfuse::io {
namespace {

class Mapping : public Storage {
 public:
  Mapping(const Descriptor& descriptor, std::size_t size, Access access, const std::string& path)
      : size_(size), access_(access) {
    const int protection = access == Access::read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    address_ = access == Access::copy
                   ? ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                   : ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_NORESERVE, descriptor.get(), 0);
    if (address_ == MAP_FAILED) fail_to(access == Access::copy ? "find memory for" : "map", path);
    if (access == Access::copy) ::madvise(address_, size, MADV_HUGEPAGE);
  }
  ~Mapping() override { ::munmap(address_, size_); }

  bool is_of_file() const { return access_ != Access::copy; }
  std::span<char> memory() const { return {static_cast<char*>(address_), size_}; }
  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

  void evict(const void* data, std::size_t bytes) const override {
    // Dropping a page that was written would lose its values.
    if (access_ != Access::read_only) return;
    // A fault maps the pages around it too, so those of neighbours that were given back have come again.
    constexpr std::uintptr_t kAround = std::uintptr_t{2} << 20U;
    const auto base = reinterpret_cast<std::uintptr_t>(address_);
    const auto first = reinterpret_cast<std::uintptr_t>(data);
    const std::uintptr_t begin = std::max(base, first / kAround * kAround);
    const std::uintptr_t end = std::min(base + size_, (first + bytes + kAround - 1) / kAround * kAround);
    if (begin < end) ::madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
  }

 private:
  void* address_ = nullptr;
  std::size_t size_;
  Access access_;
};

struct Bytes : Storage {
  std::string bytes;
};

std::string read_stream(const Descriptor& descriptor, const std::string& path) {
  std::string bytes;
  std::array<char, 1U << 14U> chunk{};
  while (const ssize_t count = ::read(descriptor.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count < 0) continue;
    if (bytes.size() + count > kMaxStreamBytes) {
      fail_at({path}, "a pipe or a device may give at most {} MiB; save it to a file first", kMaxStreamBytes >> 20U);
    }
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

void read_into(std::span<char> memory, const Descriptor& descriptor, const std::string& path) {
  constexpr std::size_t kChunk = std::size_t{1} << 20U;
  for (std::size_t done = 0; done < memory.size();) {
    poll_interrupt();
    const ssize_t count = ::pread(descriptor.get(), memory.data() + done, std::min(kChunk, memory.size() - done),
                                  static_cast<off_t>(done));
    if (count == 0) fail_at({path}, "the file was cut short while it was read");
    if (count < 0 && errno != EINTR) fail_to("read", path);
    done += std::max<ssize_t>(count, 0);
  }
}

}  // namespace

File read_file(const std::string& path, Access access, const FrontCheck& check) {
  constexpr std::size_t kFrontBytes = 64;
  const Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!descriptor.is_open() || ::fstat(descriptor.get(), &status) != 0) fail_to("read", path);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (!S_ISREG(status.st_mode) || size == 0) {
    File file = file_of(path, read_stream(descriptor, path));
    if (check) check({path, file.bytes.substr(0, kFrontBytes)}, file.bytes.size());
    return file;
  }
  if (size > kMaxFileBytes) fail_at({path}, "the file has {} bytes, and the limit is {}", size, kMaxFileBytes);
  if (check) {
    std::string front(std::min(size, kFrontBytes), '\0');
    read_into(front, descriptor, path);
    check({path, front}, size);
  }
  const auto mapping = std::make_shared<Mapping>(descriptor, size, access, path);
  if (access == Access::copy) read_into(mapping->memory(), descriptor, path);
  return {path, mapping->bytes(), mapping};
}

bool is_mapped(const Storage* storage) {
  const auto* mapping = dynamic_cast<const Mapping*>(storage);
  return mapping != nullptr && mapping->is_of_file();
}

File file_of(std::string path, std::string bytes) {
  const auto storage = std::make_shared<Bytes>();
  storage->bytes = std::move(bytes);
  return {std::move(path), storage->bytes, storage};
}

}  // namespace tenfuse::io
