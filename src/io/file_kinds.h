#pragma once

#include "io/file.h"

namespace tenfuse::io {

/// For a file that is not what was `expected`: throws an `Error` that says what it is instead, if its start tells.
void refuse_other_kinds(const File& front, std::string_view expected);

}  // namespace tenfuse::io
