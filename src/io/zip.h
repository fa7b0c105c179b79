#pragma once

#include <map>
#include <memory>
#include <sstream>
#include <string>

#include "io/file.h"

namespace tenfuse::io {

/// Of all of an archive's compressed entries together. Those that PyTorch writes are not compressed.
inline constexpr std::size_t kMaxInflatedBytes = std::size_t{512} << 20U;

class ZipArchive {
 public:
  explicit ZipArchive(File file);

  static bool recognises(const File& file) { return file.bytes.starts_with("PK\3\4"); }

  struct Entry {
    /// Of its record in the directory.
    std::uint64_t offset = 0;
    /// When it is inflated.
    std::uint64_t bytes = 0;
  };
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// The bytes of an entry that exists, without inflating it.
  std::uint64_t size_of(const std::string& name) const { return entries_.at(name).bytes; }

  /// An entry whose checksum is right. Unless it is compressed, it shares the archive's memory.
  const File& read(const std::string& name);

 private:
  File extract(const std::string& name, const Entry& listed);

  File file_;
  std::unique_ptr<void, int (*)(void*)> archive_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, File> extracted_;
  std::size_t inflated_bytes_ = 0;
};

/// Makes an archive in memory, with no compression.
class ZipWriter {
 public:
  ZipWriter();
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;

  /// The entry holds the pieces one after the other.
  void add(const std::string& name, std::initializer_list<std::string_view> pieces);
  std::string finish();

 private:
  std::stringstream bytes_;
  std::unique_ptr<void, int (*)(void*)> archive_;
};

}  // namespace tenfuse::io
