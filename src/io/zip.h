#pragma once

#include <map>
#include <memory>
#include <string>

#include "io/file.h"

struct zip;
struct zip_source;

namespace tenfuse::io {

/// Of all of an archive's compressed entries together. Those that PyTorch writes are not compressed.
inline constexpr std::size_t kMaxInflatedBytes = std::size_t{512} << 20U;

class ZipArchive {
 public:
  explicit ZipArchive(File file);

  static bool recognises(const File& file) { return file.bytes.starts_with("PK\3\4"); }

  /// Each entry's index, by name.
  const std::map<std::string, std::uint64_t>& entries() const { return entries_; }

  /// The bytes of an entry that exists, without inflating it.
  std::uint64_t size_of(const std::string& name) const;

  /// An entry whose checksum is right. Unless it is compressed, it shares the archive's memory.
  const File& read(const std::string& name);

 private:
  File extract(const std::string& name, std::uint64_t index);

  File file_;
  std::unique_ptr<::zip, void (*)(::zip*)> archive_;
  /// Owned by the archive.
  zip_source* source_ = nullptr;
  std::map<std::string, std::uint64_t> entries_;
  std::map<std::string, File> extracted_;
  std::size_t inflated_bytes_ = 0;
};

}  // namespace tenfuse::io
