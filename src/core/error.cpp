#include <utility>

#include "core/fail.h"

namespace tenfuse {

std::string Place::str() const {
  std::string text = file;
  if (line > 0) text += fmt::format("{}{}", file.empty() ? "" : ":", line);
  if (line > 0 && column > 0) text += fmt::format(":{}", column);
  return text;
}

Error::Error(const std::string& message) : Error(Place{}, message) {}

Error::Error(Place place, const std::string& message, Kind kind)
    : std::runtime_error(place.known() ? place.str() + ": " + message : message),
      place_(std::move(place)),
      message_(message),
      kind_(kind) {}

void internal_error(std::string_view what, std::source_location where) {
  const std::string_view path = where.file_name();
  throw InternalError(fmt::format("internal error at {}:{}: {}; please report it", path.substr(path.rfind('/') + 1),
                                  where.line(), what));
}

}  // namespace tenfuse
