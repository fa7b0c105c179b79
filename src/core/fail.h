#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string_view>

#include "tenfuse/error.h"
#include "tenfuse/size.h"

namespace tenfuse {

/// Reports a user's mistake.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)));
}

template <typename... Args>
[[noreturn]] void fail_at(const Place& place, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(place, fmt::vformat(format, fmt::make_format_args(args...)));
}

[[noreturn]] inline void fail_on_symbol(const std::string& message) {
  throw Error({}, message, Error::Kind::symbolic_size);
}

/// Reports our own mistake.
[[noreturn]] void internal_error(std::string_view what, std::source_location where = std::source_location::current());

inline void ensure(bool condition, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!condition) internal_error(what, where);
}

}  // namespace tenfuse
