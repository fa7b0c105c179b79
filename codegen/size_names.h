#pragma once

// An export calls its sizes s41 and the like, which tells a user nothing.

#include <map>

#include "lower/plan.h"

namespace tenfuse::codegen {

/// The symbol `s41_length` stands for `Dim("length")`, and is shown as "length". A bare `s41` is shown as the int input
/// that it is, or else as the first axis that has it: "x.size(1)". Other symbols keep their names.
class SizeNames {
 public:
  explicit SizeNames(const Plan& plan);

  /// With those names in place of the symbols' own.
  std::string in(std::string_view text) const;

 private:
  std::map<std::string, std::string, std::less<>> names_;
};

}  // namespace tenfuse::codegen
