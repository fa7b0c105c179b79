#pragma once

// How IR text spells dtypes, numbers, strings and names.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tenfuse/dtype.h"

namespace tenfuse::ir {

struct DTypeSpelling {
  std::string_view name;
  DType dtype;
  bool quantized;
  /// `c10::ScalarType`: the int that stands for the dtype among an op's arguments.
  int code;
};

/// Null for a name such as "ComplexFloat".
const DTypeSpelling* find_dtype(std::string_view name);
std::string_view spelling_of(DType dtype, bool quantized);
int code_of(DType dtype, bool quantized = false);

/// The shortest text that reads back as `value`, and not as an int.
std::string float_text(double value);
/// In double quotes, with escapes.
std::string quoted(std::string_view text);

/// Whether `c` may follow a `%`.
bool is_name_character(char c);
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool starts_identifier(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool continues_identifier(char c) { return starts_identifier(c) || is_digit(c) || c == '.'; }

/// Whether `name` can be a symbol in a type.
bool is_identifier(std::string_view name);

template <typename Range, typename Text>
std::string join(const Range& range, const Text& text_of, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& element : range) {
    text += before;
    text += std::invoke(text_of, element);
    before = separator;
  }
  return text;
}

}  // namespace tenfuse::ir
