#pragma once

// Users' names and messages as C and C++ text, in which they can mean nothing else.

#include <set>
#include <string>
#include <string_view>

namespace tenfuse::codegen {

/// Makes lower-case identifiers that are no keyword, no common macro, and distinct from each other.
class Identifiers {
 public:
  explicit Identifiers(std::set<std::string> taken) : taken_(std::move(taken)) {}

  /// `kind` comes before a name that cannot start an identifier.
  std::string add(std::string_view name, const std::string& kind = "input");

 private:
  std::set<std::string> taken_;
};

std::string upper_case(std::string text);

/// Safe on one line inside a block comment.
std::string comment_text(std::string_view text);

/// With its quotes.
std::string string_literal(std::string_view text);

}  // namespace tenfuse::codegen
