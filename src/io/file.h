#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "tenfuse/tensor.h"

namespace tenfuse::io {

inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 40U;
/// What is not a regular file, such as a pipe, cannot be mapped and is read into memory.
inline constexpr std::size_t kMaxStreamBytes = std::size_t{256} << 20U;

/// A file's bytes in memory. Tensors that point into them share the storage.
struct File {
  std::string path;
  std::string_view bytes;
  std::shared_ptr<const Storage> storage;
};

enum class Access : std::uint8_t {
  /// Read into memory of its own, so that nothing which happens to the file shows.
  copy,
  /// Mapped. `Storage::evict` gives pages back.
  read_only,
  /// Mapped. The bytes may be changed, and the file stays as it is.
  copy_on_write,
};

/// Is shown a file's first 64 bytes and its size, and throws if the rest is not worth reading.
using FrontCheck = std::function<void(const File& front, std::size_t bytes)>;

File read_file(const std::string& path, Access access = Access::copy, const FrontCheck& check = nullptr);

/// Whether the memory is a mapped file's, which costs nothing while it is not read.
bool is_mapped(const Storage* storage);

/// Bytes that are in memory already, under a name for messages.
File file_of(std::string path, std::string bytes);

}  // namespace tenfuse::io
