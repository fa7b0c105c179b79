#pragma once

#include "io/json.h"
#include "tenfuse/io.h"

namespace tenfuse::io::pt2 {

/// An export holds only the path that Python took for its example, and lists in `guards_code` what that path assumed of
/// the sizes, such as `L['x'].size()[0] % 2 == 0`. This adds an assertion of each to a model that has its inputs and
/// their structure so far. `warn` hears of any that cannot be read.
void add_assumptions(const Json& program, Model& model, const std::string& path, const WarningHandler& warn);

}  // namespace tenfuse::io::pt2
