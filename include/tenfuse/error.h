#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "tenfuse/export.h"

namespace tenfuse {

/// A position in a user's file. Lines and columns count from 1; 0 means unknown.
struct TENFUSE_API Place {
  std::string file;
  int line = 0;
  int column = 0;

  bool known() const { return !file.empty() || line > 0; }
  /// "file:line:column", as far as it is known.
  std::string str() const;
};

/// A fault in what the caller gave us. `what()` reads "file:line:column: message".
class TENFUSE_API Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    plain,
    /// A size is symbolic, and with constant sizes the graph might compile.
    symbolic_size,
  };

  explicit Error(const std::string& message);
  Error(Place place, const std::string& message, Kind kind = Kind::plain);

  /// The same fault at `place`, with `prefix` before its message.
  Error at(Place place, const std::string& prefix = "") const { return {std::move(place), prefix + message_, kind_}; }

  Kind kind() const { return kind_; }
  const Place& place() const { return place_; }
  const std::string& message() const { return message_; }

 private:
  Place place_;
  std::string message_;
  Kind kind_;
};

/// A fault in tenfuse itself.
class TENFUSE_API InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace tenfuse
