#pragma once

#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {

/// A slice for each part of a split, a chunk or an unbind; nothing for another node, or where the parts are not known.
/// Throws `Error` if the sizes do not add up.
std::optional<Values> emit_parts(const Node& split, Emitter& emitter);

/// Gives `parts` to the users of the split's results, which then have none.
void replace_split(Node& split, const Values& parts, Emitter& emitter);

}  // namespace tenfuse::passes
