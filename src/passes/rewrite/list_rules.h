#pragma once

#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {

/// The elements of a constructed list that nothing changes; or null. `list` may be null.
const Values* stable_elements(Rewriter& r, const Value* list);

/// `len`, a constant index and unpacking, on a constructed list or tuple.
std::span<const Rule> list_rules();

}  // namespace tenfuse::passes
