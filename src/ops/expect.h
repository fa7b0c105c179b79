#pragma once

// Refusing an op's arguments. The evaluator puts the op's name in front of the message.

#include "core/fail.h"
#include "core/layout.h"

namespace tenfuse::ops {

inline std::string printable(const Size& size) { return size.str(); }
inline std::string printable(const Sizes& sizes) { return to_string(sizes); }
inline std::string printable(const Shape& shape) { return to_string(shape); }
inline std::string_view printable(DType dtype) { return name_of(dtype); }
template <typename Plain>
auto printable(const Plain& value) {
  return value;
}

/// Formats sizes and dtypes too.
template <typename... Args>
std::string message(const char* format, const Args&... args) {
  const auto apply = [format](const auto&... texts) { return fmt::vformat(format, fmt::make_format_args(texts...)); };
  return apply(printable(args)...);
}

/// The 2 of "aten::conv2d".
inline int rank_in(std::string_view name) { return name[name.find_first_of("123")] - '0'; }

template <typename... Args>
[[noreturn]] void refuse(const char* format, const Args&... args) {
  throw Error(message(format, args...));
}

template <typename... Args>
void expect(bool condition, const char* format, const Args&... args) {
  if (!condition) refuse(format, args...);
}

}  // namespace tenfuse::ops
