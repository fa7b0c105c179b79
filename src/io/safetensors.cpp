// A safetensors file is the length of its header in 8 bytes, the header in JSON, and then the tensors' bytes.

#include "io/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/fail.h"
#include "core/layout.h"
#include "io/json.h"
#include "io/stored_tensor.h"
#include "io/write_files.h"
#include "tenfuse/io.h"

namespace tenfuse {
namespace {

static_assert(std::endian::native == std::endian::little);

using HeaderLength = std::uint64_t;
constexpr std::size_t kAlignment = 64;

/// In the order of `DType`.
constexpr std::array<std::string_view, 10> kDTypeCodes = {"BOOL", "U8",  "I8",   "I16", "I32",
                                                          "I64",  "F16", "BF16", "F32", "F64"};
constexpr std::string_view kMetadata = "__metadata__";

Tensor read_entry(const io::Json& entry, const io::File& data) {
  const std::string& code = entry["dtype"].string();
  const auto* known = std::ranges::find(kDTypeCodes, code);
  if (known == kDTypeCodes.end()) {
    fail("'{}' has the dtype {}; tenfuse has {}", entry.key(), code, fmt::join(kDTypeCodes, ", "));
  }
  Shape sizes;
  for (const io::Json& size : entry["shape"].elements()) sizes.push_back(size.integer());

  const auto offsets = entry["data_offsets"].elements();
  if (offsets.size() != 2) fail("damaged: '{}' needs two data_offsets", entry.key());
  const std::int64_t begin = offsets[0].integer();
  const std::int64_t end = offsets[1].integer();
  if (begin < 0 || end < begin || std::cmp_greater(end, data.bytes.size())) {
    fail("damaged or cut short: '{}' is at bytes {} to {} of {}", entry.key(), begin, end, data.bytes.size());
  }
  const io::File bytes{data.path, data.bytes.substr(begin, end - begin), data.storage};
  const auto dtype = static_cast<DType>(known - kDTypeCodes.begin());
  Tensor tensor = io::stored_tensor(bytes, entry.key(), dtype, sizes);
  if (tensor.numel() * size_of(dtype) != end - begin) {
    fail("damaged: '{}' is {}{}, but has {} bytes", entry.key(), name_of(dtype), to_string(sizes), end - begin);
  }
  return tensor;
}

NamedTensors read_entries(const io::File& file, const LoadOptions& options) {
  if (!io::may_be_safetensors(file)) fail("not a safetensors file");
  HeaderLength length = 0;
  std::memcpy(&length, file.bytes.data(), sizeof length);
  const std::string_view rest = file.bytes.substr(sizeof length);
  if (length > rest.size()) fail("damaged or cut short: the header has {} bytes of {}", rest.size(), length);

  const io::JsonDocument header(rest.substr(0, length), "the header");
  const io::File data{file.path, rest.substr(length), file.storage};
  NamedTensors tensors;
  for (const io::Json& entry : header.root().members()) {
    if (entry.key() == kMetadata) continue;
    const bool is_known = std::ranges::count(kDTypeCodes, entry["dtype"].string()) > 0;
    if (is_known || !options.wanted || options.wanted(entry.key()))
      tensors.emplace(entry.key(), read_entry(entry, data));
  }
  return tensors;
}

/// The format allows no gaps, so those whose bytes are the roundest number come first: each is
/// then aligned to its dtype, and a packed weight to the lines of the cache.
std::vector<std::pair<std::string, Tensor>> entries_of(const NamedTensors& tensors) {
  std::vector<std::pair<std::string, Tensor>> entries(tensors.begin(), tensors.end());
  std::ranges::stable_sort(entries, std::greater(),
                           [](const auto& entry) { return std::countr_zero(entry.second.span_bytes() | kAlignment); });
  return entries;
}

}  // namespace

bool io::may_be_safetensors(const File& front) {
  return front.bytes.size() > sizeof(HeaderLength) && front.bytes[sizeof(HeaderLength)] == '{';
}

NamedTensors io::read_safetensors(const File& file, const LoadOptions& options) {
  try {
    return read_entries(file, options);
  } catch (const Error& error) {
    throw Error({file.path}, error.message());
  }
}

void io::write_safetensors(const std::string& path, const NamedTensors& tensors) {
  if (tensors.contains(kMetadata)) fail_at({path}, "safetensors does not allow a tensor named {}", kMetadata);
  const auto entries = entries_of(tensors);
  std::vector<std::string> fields;
  std::vector<std::string_view> pieces;
  std::size_t offset = 0;
  for (const auto& [name, tensor] : entries) {
    const std::size_t bytes = tensor.numel() * size_of(tensor.dtype());
    fields.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", io::json_string(name),
                                 kDTypeCodes.at(static_cast<std::size_t>(tensor.dtype())),
                                 fmt::join(tensor.sizes(), ","), offset, offset + bytes));
    pieces.emplace_back(tensor.data_as<const char>(), bytes);
    offset += bytes;
  }
  std::string header = fmt::format("{{{}}}", fmt::join(fields, ","));
  header.append((kAlignment - (sizeof(HeaderLength) + header.size()) % kAlignment) % kAlignment, ' ');
  const auto length = std::bit_cast<std::array<char, sizeof(HeaderLength)>>(HeaderLength{header.size()});
  pieces.insert(pieces.begin(), {{length.data(), length.size()}, header});
  io::write_files({{path, std::move(pieces)}});
}

}  // namespace tenfuse
