#pragma once

#include <set>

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

/// The indices along one of a stage's variables that point `p` of the last stage's `root` needs: from `scale * p + low`
/// to `scale * p + high`. Where `root` is 0, it needs them all.
struct Reach {
  Size root;
  std::int64_t scale = 1;
  std::int64_t low = 0;
  std::int64_t high = 0;
  /// The lowest offset that is read by what its readers add for `p`, once they have what `p - 1` needs.
  std::int64_t oldest = 0;

  /// The lowest offset that `p - 1` does not need.
  std::int64_t first_new() const { return std::max(high - scale + 1, low); }
  /// How many indices `count` points in a row need.
  Size span(const Size& count) const { return (count - 1) * scale + high - low + 1; }
};

/// How the last stage's variables are walked. A task takes one point of `outer`, a band of rows and a strip of columns,
/// and all of the other variables. It slides down the band, and each stage adds the rows that the next step needs.
struct Strips {
  Sizes outer;
  /// 0 where the windows run along the columns alone.
  Size row;
  Size column;
  std::int64_t band = 1;
  std::int64_t width = 1;
  /// The steps before a band's first, which fill the windows.
  std::int64_t warm_up = 0;

  /// How many indices a task keeps along a stage's variable.
  Size kept(const Size& var, const Reach& reach) const;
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
    /// Flat groups, its `stages`, that read each other through windows. It lists the members of them all.
    strips,
    /// A GEMM with the group before it, the one after it or both, as `stages`. For each point of `vars`, they run in
    /// turn on one block of its rows. It lists the members of them all.
    blocks,
  };

  Kind kind = Kind::flat;
  Sizes vars;
  std::vector<Member> members;
  /// It overwrites an input that it reads, so no element may be computed twice.
  bool in_place = false;
  /// Producers first. Only the last one's results reach memory.
  std::vector<Group> stages;
  Strips strips;
  /// Of a stage, for each of its variables.
  std::vector<Reach> reaches;

  const Nest& first() const { return *members[0].nest; }
};

/// The member that computes `buffer`, or null.
const Member* member_of(const Group& group, const Buffer& buffer);

/// Each of `reader`'s loads from a member of `writer`, with its indices in the reader's variables.
void for_each_read(const Group& reader, const Group& writer,
                   const std::function<void(const Member& source, const Sizes& indices)>& visit);

/// The groups that write and read each buffer, by position.
struct Dataflow {
  explicit Dataflow(const std::vector<Group>& groups);

  std::unordered_map<Buffer, int, BufferHash> writers;
  std::unordered_map<Buffer, std::set<int>, BufferHash> readers;
};

/// In an order that they can run in.
std::vector<Group> fuse_nests(const NestProgram& program, bool fuse);

/// Makes one group of strips from each chain of stencils whose values would otherwise leave the cache.
void fuse_windows(const NestProgram& program, std::vector<Group>& groups);

/// Makes one group of blocks from each GEMM and its neighbours, where the values between them would leave the cache.
void fuse_blocks(NestProgram& program, std::vector<Group>& groups, const Target& target);

void place_in_slices(NestProgram& program, const std::vector<Group>& groups);
void elide_copies(NestProgram& program, std::vector<Group>& groups);

/// Whether a reduction in lanes is best vectorised along its own axis, and not across rows.
bool reduces_along_memory(const NestProgram& program, const Nest& nest);

std::string to_string(const NestProgram& program, const std::vector<Group>& groups);

}  // namespace tenfuse
