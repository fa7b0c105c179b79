#include "io/zip.h"

#include <libdeflate.h>
#include <zip.h>

#include "core/fail.h"

namespace tenfuse::io {
namespace {

/// Gives the pages back as it goes, so that checking a model does not make all of it resident.
std::uint32_t checksum_of(const File& entry) {
  constexpr std::size_t kChunk = std::size_t{8} << 20U;
  std::uint32_t checksum = 0;
  for (std::size_t begin = 0; begin < entry.bytes.size(); begin += kChunk) {
    const std::string_view chunk = entry.bytes.substr(begin, kChunk);
    checksum = libdeflate_crc32(checksum, chunk.data(), chunk.size());
    if (entry.bytes.size() > kChunk) entry.storage->evict(chunk.data(), chunk.size());
  }
  return checksum;
}

}  // namespace

ZipArchive::ZipArchive(File file) : file_(std::move(file)), archive_(nullptr, zip_discard) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> release(&error, zip_error_fini);
  source_ = zip_source_buffer_create(file_.bytes.data(), file_.bytes.size(), 0, &error);
  if (source_ != nullptr) archive_.reset(zip_open_from_source(source_, ZIP_RDONLY, &error));
  if (!archive_) {
    zip_source_free(source_);
    fail("the archive is damaged or cut short ({}); save or copy it again", zip_error_strerror(&error));
  }
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    if (const char* name = zip_get_name(archive_.get(), index, ZIP_FL_ENC_RAW)) entries_.emplace(name, index);
  }
}

std::uint64_t ZipArchive::size_of(const std::string& name) const {
  zip_stat_t status;
  return zip_stat_index(archive_.get(), entries_.at(name), 0, &status) == 0 ? status.size : 0;
}

const File& ZipArchive::read(const std::string& name) {
  if (const auto known = extracted_.find(name); known != extracted_.end()) return known->second;
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail("the archive is damaged: it has no {}", name);
  return extracted_.emplace(name, extract(name, entry->second)).first->second;
}

File ZipArchive::extract(const std::string& name, std::uint64_t index) {
  const auto check = [&](bool is_intact) {
    if (!is_intact) fail("the archive is damaged in {}; save or copy it again", name);
  };
  zip_stat_t status;
  check(zip_stat_index(archive_.get(), index, 0, &status) == 0);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> stream(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  check(stream != nullptr);

  File entry;
  if (status.comp_method == ZIP_CM_STORE && status.size > 0) {
    // libzip does not tell where an entry begins, but reading its first byte leaves the source just after it.
    char first = 0;
    check(zip_fread(stream.get(), &first, 1) == 1);
    const auto begin = static_cast<std::size_t>(zip_source_tell(source_) - 1);
    check(begin < file_.bytes.size() && status.size <= file_.bytes.size() - begin);
    entry = {name, file_.bytes.substr(begin, status.size), file_.storage};
  } else {
    if (status.size > kMaxInflatedBytes - inflated_bytes_) {
      fail("the archive's compressed entries hold more than {} MiB; use it as torch.export.save wrote it, uncompressed",
           kMaxInflatedBytes >> 20U);
    }
    inflated_bytes_ += status.size;
    std::string bytes(status.size, '\0');
    check(std::cmp_equal(zip_fread(stream.get(), bytes.data(), bytes.size()), bytes.size()));
    entry = file_of(name, std::move(bytes));
  }
  // PyTorch writes 0 when it is told to skip checksums.
  check(status.crc == 0 || status.crc == checksum_of(entry));
  return entry;
}

}  // namespace tenfuse::io
