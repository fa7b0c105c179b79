#pragma once

// The inside of a LoopNest: a statement whose loops all have different names, and the ways to edit it.

#include <set>

#include "core/fail.h"
#include "loops/definition.h"
#include "tenfuse/loop_nest.h"

namespace tenfuse {

inline constexpr int kMostLanes = 256;
/// The most copies of a statement that the unrolled loops around it may make.
inline constexpr std::int64_t kMostUnrolledCopies = 1024;
/// The most stack memory for the buffers that vector loops allocate, of which each lane has its own.
inline constexpr std::int64_t kMostLaneBytes = std::int64_t{32} << 10;

/// The tail of a split, while it follows the blocks' schedule. The tree holds a mask in its place.
struct PendingTail {
  std::string name;
  std::string outer;
  std::string inner;
  /// The outer loop's extent, and how many of its blocks are whole.
  Size blocks;
  Size whole;
};

/// Thrown to `edit` by a primitive that names a pending tail.
struct TailIsNamed {
  std::string name;
};

namespace detail {

class LoopTree {
 public:
  enum class Schedule : std::uint8_t { none, by_hand, automatic };
  Schedule schedule = Schedule::none;
  std::vector<PendingTail> tails;

  explicit LoopTree(std::vector<Buffer> outputs);

  const Stmt& root() const { return root_; }
  /// Those that `root()` does not allocate.
  std::vector<Buffer> temporaries() const;
  /// `root()`, with those allocated too.
  Stmt closed() const;
  const std::vector<Buffer>& outputs() const { return outputs_; }
  bool is_output(const Buffer& buffer) const;
  /// The buffers that the nest reads and does not compute.
  const std::vector<Buffer>& sources() const { return sources_; }
  /// The symbols that no loop binds.
  const Sizes& symbols() const { return symbols_; }
  const std::vector<Guard>& guards() const { return guards_; }

  /// The statements from the root down to the loop. Throws `Error` if there is no such loop.
  std::vector<Stmt> path_to(const Loop& loop) const;
  /// The loop, and the variables of it and of the loops around it.
  For find(const Loop& loop) const { return *as<For>(path_to(loop).back()); }
  Sizes vars_down_to(const Loop& loop) const;

  /// Puts `replacement` in the place of the last statement of `path`, and returns it as it stands there: its loops are
  /// renamed where their names are taken, outside it or earlier in it.
  Stmt replace(const std::vector<Stmt>& path, const Stmt& replacement);
  Stmt replace(const Loop& loop, const Stmt& replacement) { return replace(path_to(loop), replacement); }
  void replace_root(const Stmt& replacement) { replace(std::vector{root_}, replacement); }

  /// `stmt` with names that no loop of the nest has.
  Stmt named_apart(const Stmt& stmt) const { return named_apart(stmt, make_block({})); }

  std::set<std::string> loop_names() const;

  /// Gives a pending tail its own loops, with the schedule that the blocks have now.
  void peel(const std::string& tail);
  /// The nest as its user sees it: with no pending tail.
  LoopTree peeled() const;
  /// Forgets the tails whose outer loops have been replaced. They stay masks.
  void drop_lost_tails();

 private:
  Stmt named_apart(const Stmt& stmt, const Stmt& replaced) const;

  Stmt root_;
  std::vector<Buffer> outputs_;
  std::vector<Buffer> sources_;
  Sizes symbols_;
  std::vector<Guard> guards_;
};

}  // namespace detail

using detail::LoopTree;

/// Throws `Error` if a loop cannot run as its kind says, or registers cannot hold a tile.
void check_kinds(const Stmt& root);

/// The most iterations of a loop, if that is at most `limit`.
std::optional<int> most_iterations(const For& loop, int limit);

/// Runs `change` on a copy of the nest, which replaces it unless something throws.
void edit(std::shared_ptr<const LoopTree>& nest, const std::string& action,
          const std::function<void(LoopTree&)>& change);

/// The same, for a change with a result.
template <typename Result>
Result edit_for(std::shared_ptr<const LoopTree>& nest, const std::string& action,
                const std::function<Result(LoopTree&)>& change) {
  Result result;
  edit(nest, action, [&](LoopTree& copy) { result = change(copy); });
  return result;
}

/// Throws `Error` with the dependence, if there is one.
inline void forbid(const std::optional<std::string>& dependence) {
  if (dependence) throw Error(*dependence);
}

/// Adds those of its sizes and strides that are not there yet.
void add_symbols_of(const Buffer& buffer, Sizes& symbols);

void for_each_child(const Stmt& stmt, const std::function<void(const Stmt&)>& visit);

/// For messages. Throws `Error` for an undefined buffer.
const std::string& name_of(const Buffer& buffer);

inline Loop handle_of(const Stmt& loop) { return {as<For>(loop)->var.name()}; }

}  // namespace tenfuse
