#include "io/zip.h"

#include <libdeflate.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include "core/fail.h"

namespace tenfuse::io {
namespace {

/// Gives the pages back as it goes, so that checking a model does not make all of it resident.
std::uint32_t checksum_of(const File& entry) {
  constexpr std::size_t kChunk = std::size_t{8} << 20U;
  constexpr std::size_t kLeastEvictedBytes = std::size_t{64} << 10U;
  std::uint32_t checksum = 0;
  for (std::size_t begin = 0; begin < entry.bytes.size(); begin += kChunk) {
    const std::string_view chunk = entry.bytes.substr(begin, kChunk);
    checksum = libdeflate_crc32(checksum, chunk.data(), chunk.size());
    if (entry.bytes.size() >= kLeastEvictedBytes) entry.storage->evict(chunk.data(), chunk.size());
  }
  return checksum;
}

}  // namespace

ZipArchive::ZipArchive(File file) : file_(std::move(file)), archive_(nullptr, unzClose) {
  zlib_filefunc64_def access;
  fill_fopen64_filefunc(&access);
  access.zopen64_file = [](void* /*opaque*/, const void* source, int /*mode*/) -> void* {
    const std::string_view bytes = static_cast<const File*>(source)->bytes;
    return fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "r");
  };
  archive_.reset(unzOpen2_64(&file_, &access));
  int status = archive_ ? unzGoToFirstFile(archive_.get()) : UNZ_BADZIPFILE;
  std::string name(UINT16_MAX, '\0');
  for (unz_file_info64 info; status == UNZ_OK; status = unzGoToNextFile(archive_.get())) {
    unzGetCurrentFileInfo64(archive_.get(), &info, name.data(), name.size(), nullptr, 0, nullptr, 0);
    entries_.emplace(name.substr(0, info.size_filename), Entry{unzGetOffset64(archive_.get()), info.uncompressed_size});
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) fail("the archive is damaged or cut short; save or copy it again");
}

const File& ZipArchive::read(const std::string& name) {
  if (const auto known = extracted_.find(name); known != extracted_.end()) return known->second;
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail("the archive is damaged: it has no {}", name);
  return extracted_.emplace(name, extract(name, entry->second)).first->second;
}

File ZipArchive::extract(const std::string& name, const Entry& listed) {
  const auto check = [&](bool is_intact) {
    if (!is_intact) fail("the archive is damaged in {}; save or copy it again", name);
  };
  unz_file_info64 info;
  check(unzSetOffset64(archive_.get(), listed.offset) == UNZ_OK && unzOpenCurrentFile(archive_.get()) == UNZ_OK &&
        unzGetCurrentFileInfo64(archive_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);

  File entry;
  if (info.compression_method == Z_NO_COMPRESSION) {
    const std::size_t begin = unzGetCurrentFileZStreamPos64(archive_.get());
    check(begin <= file_.bytes.size() && listed.bytes <= file_.bytes.size() - begin);
    entry = {name, file_.bytes.substr(begin, listed.bytes), file_.storage};
  } else {
    if (listed.bytes > kMaxInflatedBytes - inflated_bytes_) {
      fail("the archive's compressed entries hold more than {} MiB; save it uncompressed", kMaxInflatedBytes >> 20U);
    }
    inflated_bytes_ += listed.bytes;
    std::string bytes(listed.bytes, '\0');
    check(std::cmp_equal(unzReadCurrentFile(archive_.get(), bytes.data(), bytes.size()), bytes.size()));
    entry = file_of(name, std::move(bytes));
  }
  // PyTorch writes 0 when it is told to skip checksums.
  check(info.crc == 0 || info.crc == checksum_of(entry));
  return entry;
}

ZipWriter::ZipWriter() : archive_(nullptr, [](void* archive) { return zipClose(archive, nullptr); }) {
  zlib_filefunc64_def access{};
  access.zopen64_file = [](void* /*opaque*/, const void* out, int /*mode*/) { return const_cast<void*>(out); };
  access.zwrite_file = [](void* /*opaque*/, void* out, const void* data, uLong size) -> uLong {
    return static_cast<std::ostream*>(out)->write(static_cast<const char*>(data), size) ? size : 0;
  };
  access.ztell64_file = [](void* /*opaque*/, void* out) -> ZPOS64_T {
    return static_cast<std::ostream*>(out)->tellp();
  };
  // It seeks only from the start, to fill in an entry's sizes.
  access.zseek64_file = [](void* /*opaque*/, void* out, ZPOS64_T offset, int /*origin*/) -> long {
    return static_cast<std::ostream*>(out)->seekp(offset) ? 0 : -1;
  };
  access.zclose_file = access.zerror_file = [](void* /*opaque*/, void* /*out*/) { return 0; };
  archive_.reset(zipOpen2_64(static_cast<std::ostream*>(&bytes_), APPEND_STATUS_CREATE, nullptr, &access));
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> pieces) {
  constexpr std::size_t kMostAtOnce = std::size_t{1} << 30U;
  constexpr uLong kUtf8Name = 1U << 11U;
  zip_fileinfo info{};
  info.tmz_date.tm_mday = 1;
  int status = zipOpenNewFileInZip4_64(archive_.get(), name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, 0, 0, 0, 0,
                                       0, 0, nullptr, 0, 0, kUtf8Name, /*zip64=*/1);
  for (const std::string_view piece : pieces) {
    for (std::size_t done = 0; status == ZIP_OK && done < piece.size(); done += kMostAtOnce)
      status = zipWriteInFileInZip(archive_.get(), &piece[done], std::min(kMostAtOnce, piece.size() - done));
  }
  if (status != ZIP_OK || zipCloseFileInZip(archive_.get()) != ZIP_OK)
    fail("cannot put '{:.100}' into an archive", name);
}

std::string ZipWriter::finish() {
  if (zipClose(archive_.release(), nullptr) != ZIP_OK) fail("out of memory for an archive");
  return std::move(bytes_).str();
}

}  // namespace tenfuse::io
