#include "io/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "core/fail.h"
#include "core/interrupt.h"
#include "io/stored_tensor.h"
#include "passes/analysis/queries.h"

namespace tenfuse::io::onnx {
namespace {

struct DataType {
  std::string_view name;
  std::optional<DType> dtype;
};

/// By their codes.
constexpr std::array<DataType, 27> kDataTypes = {{
    {"undefined"},
    {"float", DType::float32},
    {"uint8", DType::uint8},
    {"int8", DType::int8},
    {"uint16"},
    {"int16", DType::int16},
    {"int32", DType::int32},
    {"int64", DType::int64},
    {"string"},
    {"bool", DType::boolean},
    {"float16", DType::float16},
    {"double", DType::float64},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bfloat16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
}};
constexpr std::int64_t kUint4 = 21;
constexpr std::int64_t kInt4 = 22;

bool is_listed(std::int64_t data_type) { return data_type >= 0 && data_type < std::ssize(kDataTypes); }

bool lies_under(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Protobuf aligns nothing. Moving a field back over its own tag and length is much quicker than a copy to new memory.
std::string_view aligned_in_place(std::string_view field, std::size_t width) {
  // A field of this length has a tag and two bytes of length, or more.
  constexpr std::size_t kShortest = 128;
  constexpr std::size_t kRoom = 3;
  const std::size_t excess = reinterpret_cast<std::uintptr_t>(field.data()) % width;
  if (excess == 0 || excess > kRoom || field.size() < kShortest) return field;
  char* start = const_cast<char*>(field.data()) - excess;
  std::memmove(start, field.data(), field.size());
  return {start, field.size()};
}

/// The low nibble of each byte comes first.
Tensor widen_nibbles(std::string_view bytes, DType dtype, const Shape& sizes) {
  const Tensor wide = Tensor::empty(dtype, sizes);
  const unsigned sign = dtype == DType::int8 ? 8 : 0;
  for (std::int64_t k = 0, count = wide.numel(); k < count; ++k) {
    const unsigned nibble = static_cast<unsigned char>(bytes[k / 2]) >> (k % 2 * 4) & 0xfU;
    wide.data_as<std::uint8_t>()[k] = static_cast<std::uint8_t>((nibble ^ sign) - sign);
  }
  return wide;
}

}  // namespace

std::optional<DType> find_dtype(std::int64_t data_type) {
  return is_listed(data_type) ? kDataTypes[data_type].dtype : std::nullopt;
}

DType dtype_of(std::int64_t data_type) {
  const std::optional<DType> dtype = find_dtype(data_type);
  if (!dtype) fail("tenfuse lacks the dtype {}", name_of_data_type(data_type));
  return *dtype;
}

std::string name_of_data_type(std::int64_t data_type) {
  return is_listed(data_type) ? std::string(kDataTypes[data_type].name) : fmt::format("number {}", data_type);
}

bool is_nibble(std::int64_t data_type) { return data_type == kUint4 || data_type == kInt4; }

const Tensor& StoredTensors::read(const TensorProto& tensor) {
  const auto known = tensors_.find(&tensor);
  return known != tensors_.end() ? known->second : tensors_.emplace(&tensor, decode(tensor)).first->second;
}

Tensor StoredTensors::decode(const TensorProto& tensor) {
  count_toward_interrupt();
  const std::string name = printable(tensor.name);
  const DType dtype = tensor.data_type == kUint4  ? DType::uint8
                      : tensor.data_type == kInt4 ? DType::int8
                                                  : dtype_of(tensor.data_type);
  check_layout(name, dtype, tensor.dims, Shape(tensor.dims.size()));
  std::size_t count = 1;
  for (const std::int64_t size : tensor.dims) count *= size;
  if (is_nibble(tensor.data_type)) count = (count + 1) / 2;

  const std::size_t width = size_of(dtype);
  const File data = bytes_of(tensor, width, count);
  if (data.bytes.size() != count * width)
    fail("damaged or cut short: '{}' needs {} bytes, and has {}", name, count * width, data.bytes.size());
  return is_nibble(tensor.data_type) ? widen_nibbles(data.bytes, dtype, tensor.dims)
                                     : stored_tensor(data, name, dtype, tensor.dims);
}

File StoredTensors::bytes_of(const TensorProto& tensor, std::size_t width, std::size_t count) {
  if (!tensor.is_external) {
    if (!tensor.raw_data) return file_of("", read_typed_data(tensor, width));
    return {"", is_mapped(model_.storage.get()) ? *tensor.raw_data : aligned_in_place(*tensor.raw_data, width),
            model_.storage};
  }
  std::string_view location;
  std::size_t offset = 0;
  std::size_t length = count * width;
  for (const auto& [key, value] : tensor.external_data) {
    if (key == "location") location = value;
    if (key != "offset" && key != "length") continue;
    const std::int64_t number = passes::parse_int(value).value_or(-1);
    if (number < 0) fail("damaged: '{}' has the {} '{}'", printable(tensor.name), key, printable(value));
    if (key == "offset") offset = number;
    if (key == "length" && number > 0) length = number;
  }
  auto& [file, bytes_taken] = open(location);
  const std::string_view bytes = file.bytes.substr(std::min(offset, file.bytes.size()), length);
  // Tied weights share their bytes. But each tensor may become a copy, so a small file must not stand for many.
  constexpr std::size_t kMostSharers = 8;
  bytes_taken += bytes.size();
  if (bytes_taken > kMostSharers * file.bytes.size())
    fail("damaged: the tensors in '{}' cover it more than {} times", printable(location), kMostSharers);
  return {"", bytes, file.storage};
}

StoredTensors::External& StoredTensors::open(std::string_view location) {
  namespace fs = std::filesystem;
  const auto refuse = [&](std::string_view why) { fail("the external data '{}' {}", printable(location), why); };
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string_view::npos || relative.is_absolute() ||
      *relative.begin() == "..") {
    refuse("must lie under the model's folder");
  }
  std::error_code fault;
  const fs::path folder = fs::absolute(model_.path, fault).parent_path();
  const fs::path path = fs::canonical(folder / relative, fault);
  if (fault) refuse("cannot be read: " + fault.message());
  if (const auto known = externals_.find(path); known != externals_.end()) return known->second;

  // In a download cache, the model and its data are both links into one other folder.
  if (!lies_under(path, fs::canonical(folder, fault)) &&
      !lies_under(path, fs::canonical(model_.path, fault).parent_path())) {
    refuse("must lie under the model's folder, and is a link that leads out of it");
  }
  if (!fs::is_regular_file(path, fault)) refuse("is not a regular file");
  return externals_[path] = {read_file(path, access_)};
}

}  // namespace tenfuse::io::onnx
