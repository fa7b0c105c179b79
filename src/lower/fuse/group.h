#pragma once

#include "lower/nest.h"

namespace tenfuse {

struct Member {
  const Nest* nest = nullptr;
  /// For each of the nest's axes: an index in the group's variables, 0, or a variable of its own from `private_vars`.
  Sizes indices;
  Sizes private_vars;
  /// Something outside the group reads it.
  bool escapes = true;
  /// For each neighbouring group that it did not join: a buffer of that group, and why not.
  std::vector<std::pair<Buffer, Reason>> refusals;
};

/// Nests that share loops, and so become one kernel.
struct Group {
  enum class Kind : std::uint8_t {
    /// Each member computes one element for each point of `vars`. Only the first may be other than pointwise.
    flat,
    /// For each point of `vars`, the members run in turn over their private variables.
    rows,
    /// One nest that nothing can join.
    alone,
  };

  Kind kind = Kind::flat;
  Sizes vars;
  std::vector<Member> members;
  /// It overwrites an input that it reads, so no element may be computed twice.
  bool in_place = false;

  const Nest& first() const { return *members[0].nest; }
};

/// In an order that they can run in.
std::vector<Group> fuse_nests(const NestProgram& program, bool fuse);

void place_in_slices(NestProgram& program, const std::vector<Group>& groups);
void elide_copies(NestProgram& program, std::vector<Group>& groups);

/// Whether a reduction in lanes is best vectorised along its own axis, and not across rows.
bool reduces_along_memory(const NestProgram& program, const Nest& nest);

std::string to_string(const NestProgram& program, const std::vector<Group>& groups);

}  // namespace tenfuse
