#pragma once

#include "io/file.h"
#include "tenfuse/target.h"

namespace tenfuse::codegen {

/// The path of the program `linker`, or else of the usual one for the target. Throws `Error` if there is none, or if
/// the target's libraries are not ELF.
std::string find_linker(const Target& target, const std::string& linker);

/// The shared library that the linker makes of an object, which is the pieces one after the other.
io::File link_library(const std::string& linker, const std::vector<std::string_view>& object,
                      const std::string& soname);

}  // namespace tenfuse::codegen
