#include "io/file_kinds.h"

#include "core/fail.h"

namespace tenfuse::io {

void refuse_other_kinds(const File& front, std::string_view expected) {
  if (front.bytes.starts_with("version https://git-lfs"))
    fail_at({front.path}, "this is a Git LFS pointer; fetch the file that it stands for with `git lfs pull`");
  static constexpr std::pair<std::string_view, const char*> kKinds[] = {
      {"\x93NUMPY", "a NumPy array"}, {"\x89HDF", "an HDF5 file"},
      {"GGUF", "a GGUF model"},       {"\x80\x02", "a pickle"},
      {"\x80\x03", "a pickle"},       {"\x80\x04", "a pickle"},
      {"\x80\x05", "a pickle"},       {"\x1f\x8b", "compressed with gzip"},
      {"\x89PNG", "a PNG image"},     {"\xff\xd8\xff", "a JPEG image"},
      {"\177ELF", "compiled code"},   {"tenfuseW", "an object's weights file"},
      {"<!DOCTYPE", "a web page"},    {"<!doctype", "a web page"},
      {"<html", "a web page"},
  };
  for (const auto& [start, kind] : kKinds) {
    if (front.bytes.starts_with(start)) fail_at({front.path}, "this is {}; expected {}", kind, expected);
  }
}

}  // namespace tenfuse::io
