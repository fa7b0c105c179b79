#pragma once

// Lowers a nest that a user has scheduled.

#include "lower/draft.h"

namespace tenfuse {

/// Appends the nest's steps. `slots` are those of its parameters, and its kernels take `symbols`.
void lower_nest(const ScheduledNest& nest, const std::vector<Slot>& slots, const Sizes& symbols, const Origin& origin,
                Draft& draft, std::vector<Step>& steps);

bool has_parallel_loop(const Stmt& root);

/// Gives the whole blocks of masked vector and unrolled loops code of their own, with constant extents. `outer`
/// are the variables of the loops around `root`.
Stmt separate_whole_blocks(const Stmt& root, const Sizes& outer);

/// Leaves no `cases` in which the lanes of a vector differ.
Stmt choose_by_lane(const Stmt& root);

}  // namespace tenfuse
