// A .npy is a magic string, a version, the length of a header, the header as a Python dict, and then the elements.

#include "io/numpy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "core/fail.h"
#include "graph/limits.h"
#include "io/stored_tensor.h"
#include "io/write_files.h"
#include "io/zip.h"

namespace tenfuse::io {
namespace {

/// In the order of `DType`. NumPy has no bfloat16.
constexpr std::array<std::string_view, 10> kNumpyCodes = {"b1", "u1", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8"};
constexpr std::string_view kNpySuffix = ".npy";
/// The magic string and the version.
constexpr std::size_t kNpyPrefixBytes = 8;

/// The header's text from the value of `key` on.
std::string_view npy_field(std::string_view header, const std::string& key) {
  const std::size_t name = header.find("'" + key + "'");
  const std::size_t value =
      name == std::string_view::npos ? name : header.find_first_not_of(": ", name + key.size() + 2);
  if (value == std::string_view::npos) fail("damaged: an array's header has no {}", key);
  return header.substr(value);
}

Shape npy_shape(std::string_view text) {
  const std::size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos) fail("damaged: an array's shape is not a tuple");
  Shape sizes;
  for (std::size_t next = 1; (next = text.find_first_not_of(", ", next)) < close;) {
    const auto [end, error] = std::from_chars(&text[next], &text[close], sizes.emplace_back());
    if (error != std::errc() || sizes.size() > ir::kMaxRank) fail("damaged: an array has the shape {:.100}", text);
    next = end - text.data();
  }
  return sizes;
}

Tensor with_bytes_swapped(const Tensor& stored) {
  const Tensor swapped = Tensor::empty(stored.dtype(), stored.sizes());
  const std::size_t width = size_of(stored.dtype());
  for (std::size_t k = 0; k < stored.span_bytes(); k += width)
    std::reverse_copy(stored.data_as<char>() + k, stored.data_as<char>() + k + width, swapped.data_as<char>() + k);
  return swapped;
}

/// Nothing for a dtype that tenfuse lacks, unless the array is wanted.
std::optional<Tensor> read_npy(const File& file, const std::string& name, bool is_wanted) {
  if (!is_npy(file) || file.bytes.size() < kNpyPrefixBytes + 4) fail("damaged or cut short: '{}' is no array", name);
  const int version = static_cast<unsigned char>(file.bytes[kNpyPrefixBytes - 2]);
  if (version < 1 || version > 3)
    fail("'{}' has version {} of NumPy's format, and tenfuse reads 1 to 3", name, version);
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &file.bytes[kNpyPrefixBytes], length_bytes);
  const std::string_view rest = file.bytes.substr(kNpyPrefixBytes + length_bytes);
  if (length > rest.size())
    fail("damaged or cut short: the header of '{}' has {} bytes of {}", name, rest.size(), length);
  const std::string_view header = rest.substr(0, length);

  // As in '<f4'. That of a structured array is a list.
  const std::string_view descr = npy_field(header, "descr");
  const auto* known = std::ranges::find_if(kNumpyCodes, [&](std::string_view code) {
    return descr.size() > 4 && descr[0] == '\'' && descr.substr(2, 2) == code && descr[4] == '\'';
  });
  if (known == kNumpyCodes.end()) {
    if (!is_wanted) return std::nullopt;
    fail("'{}' has the dtype {:.40}; tenfuse has bool, uint8, int8 to int64, and float16 to float64", name,
         descr.substr(0, descr.find(", 'fortran_order'")));
  }
  Shape sizes = npy_shape(npy_field(header, "shape"));
  const bool is_transposed = npy_field(header, "fortran_order").starts_with("True");
  if (is_transposed) std::ranges::reverse(sizes);
  Tensor tensor = stored_tensor({file.path, rest.substr(length), file.storage}, name,
                                static_cast<DType>(known - kNumpyCodes.begin()), sizes);
  if (descr[1] == '>') tensor = with_bytes_swapped(tensor);
  if (!is_transposed) return tensor;
  const Shape& strides = tensor.strides();
  return Tensor(tensor.data(), tensor.dtype(), {sizes.rbegin(), sizes.rend()}, {strides.rbegin(), strides.rend()},
                tensor.storage())
      .contiguous();
}

std::string npy_header(const std::string& path, const std::string& name, const Tensor& tensor) {
  const std::string_view code = kNumpyCodes.at(static_cast<std::size_t>(tensor.dtype()));
  if (code.empty()) fail_at({path}, "'{}' is bfloat16, which NumPy lacks; name the file .safetensors", name);
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", code,
                                 fmt::join(tensor.sizes(), ", "), tensor.sizes().size() == 1 ? "," : "");
  constexpr std::size_t kNpyAlignment = 64;
  text.append(kNpyAlignment - 1 - (kNpyPrefixBytes + 2 + text.size()) % kNpyAlignment, ' ') += '\n';
  return std::string("\x93NUMPY\1") + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

std::string_view elements_of(const Tensor& tensor) { return {tensor.data_as<char>(), tensor.span_bytes()}; }

}  // namespace

NamedTensors read_numpy(const File& file, const LoadOptions& options) {
  if (is_npy(file)) {
    const std::string name = std::filesystem::path(file.path).stem();
    return {{name, *read_npy(file, name, true)}};
  }
  NamedTensors tensors;
  ZipArchive archive(file);
  for (const auto& [entry, place] : archive.entries()) {
    if (!entry.ends_with(kNpySuffix))
      fail("this is a zip archive, as torch.save writes; write the tensors with safetensors.torch.save_file");
    const std::string name = entry.substr(0, entry.size() - kNpySuffix.size());
    if (auto tensor = read_npy(archive.read(entry), name, !options.wanted || options.wanted(name)))
      tensors.emplace(name, *std::move(tensor));
  }
  return tensors;
}

void write_npy(const std::string& path, const NamedTensors& tensors) {
  if (tensors.size() != 1) fail_at({path}, "a .npy holds one array, and there are {}; name it .npz", tensors.size());
  const auto& [name, tensor] = *tensors.begin();
  const std::string header = npy_header(path, name, tensor);
  write_files({{path, {header, elements_of(tensor)}}});
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  ZipWriter archive;
  for (const auto& [name, tensor] : tensors)
    archive.add(name + std::string(kNpySuffix), {npy_header(path, name, tensor), elements_of(tensor)});
  write_files({{path, {archive.finish()}}});
}

}  // namespace tenfuse::io
