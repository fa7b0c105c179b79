#pragma once

// Visiting and rewriting expressions and statements. All of these enter the data-dependent parts of indices, meet a
// shared node once, and return the same node where nothing changed.

#include <functional>
#include <unordered_map>

#include "core/layout.h"
#include "loops/stmt.h"

namespace tenfuse {

inline Expr without_cast(const Expr& x) { return x->op == Op::cast ? x->operands[0] : x; }

/// Operands come before their users.
void for_each_expr(const Expr& root, const std::function<void(const Expr&)>& visit);
/// Every expression in the statement and below it.
void for_each_expr(const Stmt& root, const std::function<void(const Expr&)>& visit);
/// Parents come before their children.
void for_each_stmt(const Stmt& root, const std::function<void(const Stmt&)>& visit);

/// `stmt` with `rewrite` applied to each statement directly inside it.
Stmt map_children(const Stmt& stmt, const std::function<Stmt(const Stmt&)>& rewrite);

/// Rewrites from the leaves up: first the symbols in `substitution`, then each node through `after`.
class Rewriter {
 public:
  using Hook = std::function<Expr(const Expr&)>;

  explicit Rewriter(Substitution substitution, Hook after = nullptr);
  explicit Rewriter(Hook after) : Rewriter({}, std::move(after)) {}

  Expr operator()(const Expr& expr);
  Size operator()(const Size& size);
  Sizes operator()(const Sizes& sizes);
  /// Loop variables follow their ranges. Stores keep their buffers.
  Stmt operator()(const Stmt& stmt);

 private:
  Size rewrite_leaf(const Size& leaf);

  Substitution substitution_;
  Hook after_;
  std::uint64_t mask_ = 0;
  /// The key is held too, so that its address is not reused.
  std::unordered_map<const ExprNode*, std::pair<Expr, Expr>> done_;
};

/// The same kind of node over other operands and indices.
Expr with_children(const Expr& expr, std::vector<Expr> operands, Sizes indices);

Expr substitute(const Expr& expr, const Substitution& substitution);
Stmt substitute(const Stmt& stmt, const Substitution& substitution);

/// Pairs each symbol with the value in the same place.
Substitution zip(const Sizes& symbols, const Sizes& values);

/// Where a load or a store goes.
struct Access {
  Buffer buffer;
  Sizes indices;
};

/// Sends each load and store through `redirect`, and each allocation to the buffer that its first element goes to.
Stmt map_accesses(const Stmt& stmt, const std::function<Access(const Access&)>& redirect);

/// Loads and stores. A call counts as an access with no indices to each of its buffers.
void for_each_access(const Stmt& stmt, const std::function<void(const Access&, bool is_write)>& visit);

/// The position of an element in its buffer's memory (in its member's, for a table).
Size address_of(const Buffer& buffer, const Sizes& indices);

inline Size span_of(const Buffer& buffer) { return span_of(buffer.sizes(), buffer.strides()); }

bool mentions(const Expr& expr, const Size& symbol);

}  // namespace tenfuse
