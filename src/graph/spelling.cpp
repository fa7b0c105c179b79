#include "graph/spelling.h"

#include <algorithm>
#include <array>

#include "core/fail.h"

namespace tenfuse::ir {
namespace {

constexpr std::array<DTypeSpelling, 13> kDTypes = {{
    {"Float", DType::float32, false, 6},
    {"Long", DType::int64, false, 4},
    {"Double", DType::float64, false, 7},
    {"Bool", DType::boolean, false, 11},
    {"Byte", DType::uint8, false, 0},
    {"Char", DType::int8, false, 1},
    {"Short", DType::int16, false, 2},
    {"Int", DType::int32, false, 3},
    {"Half", DType::float16, false, 5},
    {"BFloat16", DType::bfloat16, false, 15},
    {"QInt8", DType::int8, true, 12},
    {"QUInt8", DType::uint8, true, 13},
    {"QInt32", DType::int32, true, 14},
}};

const DTypeSpelling& entry_of(DType dtype, bool quantized) {
  for (const DTypeSpelling& entry : kDTypes) {
    if (entry.dtype == dtype && entry.quantized == quantized) return entry;
  }
  fail("a quantized tensor holds uint8, int8 or int32, not {}", name_of(dtype));
}

}  // namespace

const DTypeSpelling* find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeSpelling::name);
  return found == kDTypes.end() ? nullptr : found;
}

std::string_view spelling_of(DType dtype, bool quantized) { return entry_of(dtype, quantized).name; }

int code_of(DType dtype, bool quantized) { return entry_of(dtype, quantized).code; }

std::string float_text(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + "." : text;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    const auto byte = static_cast<unsigned char>(c);
    result += byte < ' ' || byte == 0x7f ? fmt::format("\\{:03o}", byte) : std::string(1, c);
  }
  return result + '"';
}

bool is_name_character(char c) {
  switch (c) {
    case ':':
    case ',':
    case '(':
    case ')':
    case '[':
    case ']':
    case '=':
    case '#':
    case '%':
    case '"': return false;
    default: return static_cast<unsigned char>(c) > ' ';
  }
}

bool is_identifier(std::string_view name) {
  return !name.empty() && starts_identifier(name[0]) && std::ranges::all_of(name, continues_identifier);
}

}  // namespace tenfuse::ir
