#include "io/pt2/codes.h"

#include "core/fail.h"

namespace tenfuse::io::pt2 {
namespace {

constexpr std::int64_t kStridedLayout = 7;

std::optional<DType> known_dtype(std::int64_t code) {
  switch (code) {
    case 1: return DType::uint8;
    case 2: return DType::int8;
    case 3: return DType::int16;
    case 4: return DType::int32;
    case 5: return DType::int64;
    case 6: return DType::float16;
    case 7: return DType::float32;
    case 8: return DType::float64;
    case 12: return DType::boolean;
    case 13: return DType::bfloat16;
    default: return std::nullopt;
  }
}

std::optional<DType> dtype_of_parts(std::int64_t code) {
  return code == 10 ? DType::float32 : code == 11 ? std::optional(DType::float64) : std::nullopt;
}

DType dtype_of(std::int64_t code, std::string_view name) {
  if (const auto dtype = known_dtype(code)) return *dtype;
  const char* family = code >= 9 && code <= 11    ? "a complex dtype"
                       : code >= 29 && code <= 33 ? "an 8-bit float dtype"
                       : code >= 28 && code <= 35 ? "a wide unsigned dtype"
                                                  : "an unknown dtype";
  fail("{} has {}; tenfuse has bool, uint8, int8 to int64, float16, bfloat16, float32 and float64", name, family);
}

void check_strided(std::int64_t code, std::string_view name) {
  if (code != kStridedLayout) fail("{} is not strided; make it dense before exporting", name);
}

std::int64_t memory_format_of(std::int64_t code) {
  switch (code) {
    case 1: return 0;  // contiguous
    case 2: return 2;  // channels last
    case 3: return 3;  // channels last, 3-d
    case 4: return 1;  // preserve
    default: fail("damaged: {} is no memory format", code);
  }
}

}  // namespace

DType dtype_of_tensor(const Json& meta, std::string_view name) {
  const std::string quoted = fmt::format("'{}'", name);
  check_strided(meta["layout"].integer(), quoted);
  return dtype_of(meta["dtype"].integer(), quoted);
}

RecordedSize recorded_size(const Json& sym_int) {
  const Json value = sym_int.alternative();
  if (value.key() == "as_int") return {value.integer()};
  // A size that comes from data has no example.
  const auto hint = value.find("hint");
  return {hint ? (*hint)["as_int"].integer() : 2, value["expr_str"].string()};
}

RecordedType recorded_tensor(const Json& meta) {
  const auto parts = dtype_of_parts(meta["dtype"].integer());
  const auto dtype = parts ? parts : known_dtype(meta["dtype"].integer());
  if (!dtype || meta["layout"].integer() != kStridedLayout) return {RecordedType::Kind::other_tensor};
  RecordedType type{parts ? RecordedType::Kind::complex_tensor : RecordedType::Kind::tensor, *dtype};
  for (const Json& size : meta["sizes"].elements()) type.sizes.push_back(recorded_size(size));
  for (const Json& stride : meta["strides"].elements()) type.strides.push_back(recorded_size(stride));
  return type;
}

std::optional<Importer::Value> scalar_of(std::string_view tag, const Json& value) {
  if (tag == "as_none") return Importer::Value(std::nullopt);
  if (tag == "as_bool") return value.boolean();
  if (tag == "as_int" && value.is_integer()) return value.integer();
  // Beside a float tensor, eager takes an int of any size.
  if (tag == "as_int" || tag == "as_float") return value.number();
  if (tag == "as_string") return value.string();
  if (const auto parts = tag == "as_scalar_type" ? dtype_of_parts(value.integer()) : std::nullopt) return *parts;
  if (tag == "as_scalar_type") return dtype_of(value.integer(), "an argument");
  if (tag == "as_memory_format") return memory_format_of(value.integer());
  // Whatever device the model was exported on, it runs here.
  if (tag == "as_device") return "cpu";
  if (tag != "as_layout") return std::nullopt;
  check_strided(value.integer(), "an argument");
  return 0;
}

}  // namespace tenfuse::io::pt2
