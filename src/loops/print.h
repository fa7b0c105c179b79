#pragma once

// The loop IR as C-like text. A value that is used twice is printed once and named, so the text grows with the number
// of nodes.

#include <string>

#include "loops/stmt.h"

namespace tenfuse {

std::string_view name_of(Op op);
std::string constant_text(DType dtype, Scalar value);

/// One line, such as "let t0 = x[i] + 1.0f in t0 * t0".
std::string to_string(const Expr& expr);
/// Indented lines, each with its newline.
std::string to_string(const Stmt& stmt);
std::string to_string(const Kernel& kernel);

}  // namespace tenfuse
