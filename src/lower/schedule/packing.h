#pragma once

#include "lower/nest.h"

namespace tenfuse {

/// The value behind a load of a pointwise buffer; or nothing.
Expr behind(const Expr& load);

/// Makes a GEMM read its right operand from panels, and adds the nests that fill those.
void pack_right_operand(Nest& nest, bool is_constant, const AddNest& add);

}  // namespace tenfuse
