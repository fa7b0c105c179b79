#pragma once

// The names that Python and SymPy have for the table's ops.

#include <optional>
#include <string>
#include <string_view>

namespace tenfuse::io {

/// The op for a function on numbers, such as "_operator.add", "math.floor", "max" or SymPy's "FloorDiv".
std::optional<std::string> number_op(std::string_view function);

}  // namespace tenfuse::io
