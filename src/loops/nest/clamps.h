#pragma once

#include "loops/expr_node.h"

namespace tenfuse {

/// A load whose last index clamps `var`, as `cases` of loads that do not. Vectors then gather only at the edges. Any
/// other expression stays as it is.
Expr clamps_as_cases(const Expr& load, const Size& var);

}  // namespace tenfuse
