#pragma once

// The inside of a LoopNest: a statement whose loops all have different names, and the ways to edit it.

#include <set>

#include "core/fail.h"
#include "loops/stmt.h"
#include "tenfuse/loop_nest.h"

namespace tenfuse {

inline constexpr int kMostLanes = 256;
/// The most copies of a statement that the unrolled loops around it may make.
inline constexpr std::int64_t kMostUnrolledCopies = 1024;

namespace detail {

class LoopTree {
 public:
  explicit LoopTree(std::vector<Buffer> outputs);

  /// Temporaries that it does not allocate live as long as the whole nest.
  const Stmt& root() const { return root_; }
  /// `root()`, with those allocated too.
  Stmt closed() const;
  const std::vector<Buffer>& outputs() const { return outputs_; }
  bool is_output(const Buffer& buffer) const;
  /// The buffers that the nest reads and does not compute.
  const std::vector<Buffer>& sources() const { return sources_; }
  /// The symbols that no loop binds.
  const Sizes& symbols() const { return symbols_; }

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

  /// Throws `Error` if a loop cannot run as its kind says.
  void check_kinds() const;

 private:
  Stmt named_apart(const Stmt& stmt, const Stmt& replaced) const;

  Stmt root_;
  std::vector<Buffer> outputs_;
  std::vector<Buffer> sources_;
  Sizes symbols_;
};

}  // namespace detail

using detail::LoopTree;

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

/// A block's statements, or else the statement alone.
std::vector<Stmt> statements_of(const Stmt& stmt);

/// Adds those of its sizes and strides that are not there yet.
void add_symbols_of(const Buffer& buffer, Sizes& symbols);

void for_each_child(const Stmt& stmt, const std::function<void(const Stmt&)>& visit);

/// For messages. Throws `Error` for an undefined buffer.
const std::string& name_of(const Buffer& buffer);

inline Loop handle_of(const Stmt& loop) { return {as<For>(loop)->var.name()}; }

}  // namespace tenfuse
