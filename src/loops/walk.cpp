#include "loops/walk.h"

#include <algorithm>
#include <unordered_set>

#include "core/interrupt.h"

namespace tenfuse {
namespace {

class ExprVisitor {
 public:
  explicit ExprVisitor(const std::function<void(const Expr&)>& visit) : visit_(visit) {}

  void enter(const Expr& expr) {
    if (!seen_.insert(expr.node().get()).second) return;
    count_toward_interrupt();
    for (const Expr& operand : expr->operands) enter(operand);
    enter(expr->indices);
    visit_(expr);
  }

  void enter(const Sizes& sizes) {
    for (const Size& size : sizes) {
      if (!has_opaque(size)) continue;
      for_each_leaf(size, [&](const Size& leaf) {
        if (atom_of(leaf)->value) enter(expr_of(*atom_of(leaf)));
      });
    }
  }

 private:
  const std::function<void(const Expr&)>& visit_;
  std::unordered_set<const ExprNode*> seen_;
};

bool mentions(const ExprNode& node, const Size& symbol, std::unordered_set<const ExprNode*>& seen) {
  if ((symbol_mask_of(symbol) & ~node.symbol_mask) != 0) return false;
  if (node.operands.size() > 1 && !seen.insert(&node).second) return false;
  return std::ranges::any_of(node.indices, [&](const Size& index) { return mentions(index, symbol); }) ||
         std::ranges::any_of(node.operands,
                             [&](const Expr& operand) { return mentions(*operand.node(), symbol, seen); });
}

}  // namespace

void for_each_expr(const Expr& root, const std::function<void(const Expr&)>& visit) { ExprVisitor(visit).enter(root); }

void for_each_expr(const Stmt& root, const std::function<void(const Expr&)>& visit) {
  ExprVisitor visitor(visit);
  for_each_stmt(root, [&](const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt)) {
      visitor.enter(store->indices);
      visitor.enter(store->value);
    } else if (const auto* loop = as<For>(stmt)) {
      visitor.enter(atom_of(loop->var)->operands);
    } else if (const auto* branch = as<If>(stmt)) {
      visitor.enter(branch->condition);
    } else if (const auto* call = as<Call>(stmt)) {
      visitor.enter(call->sizes);
    }
  });
}

void for_each_stmt(const Stmt& root, const std::function<void(const Stmt&)>& visit) {
  visit(root);
  std::visit(
      [&](const auto& form) {
        if constexpr (requires { form.body; }) {
          for_each_stmt(form.body, visit);
        } else if constexpr (requires { form.stmts; }) {
          for (const Stmt& child : form.stmts) for_each_stmt(child, visit);
        }
      },
      root->form);
}

Stmt map_children(const Stmt& stmt, const std::function<Stmt(const Stmt&)>& rewrite) {
  return std::visit(
      [&](const auto& form) {
        if constexpr (requires { form.body; }) {
          auto changed = form;
          changed.body = rewrite(form.body);
          return changed.body == form.body ? stmt : make_stmt({std::move(changed)});
        } else if constexpr (requires { form.stmts; }) {
          std::vector<Stmt> children;
          for (const Stmt& child : form.stmts) children.push_back(rewrite(child));
          return children == form.stmts ? stmt : make_block(std::move(children));
        } else {
          return stmt;
        }
      },
      stmt->form);
}

Rewriter::Rewriter(Substitution substitution, Hook after)
    : substitution_(std::move(substitution)), after_(std::move(after)) {
  for (const auto& [symbol, value] : substitution_) mask_ |= symbol_mask_of(symbol);
}

Expr Rewriter::operator()(const Expr& expr) {
  if (!after_ && (expr->symbol_mask & mask_) == 0) return expr;
  if (const auto found = done_.find(expr.node().get()); found != done_.end()) return found->second.second;
  std::vector<Expr> operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back((*this)(operand));
  Sizes indices = (*this)(expr->indices);
  Expr result = expr;
  bool is_rewritten = false;
  if (indices != expr->indices || !std::ranges::equal(operands, expr->operands, {}, &Expr::node, &Expr::node)) {
    result = with_children(expr, std::move(operands), std::move(indices));
    // A node with another owner is not new: folding took it from within the operands, which the hook has had.
    is_rewritten = result.node().use_count() > 1;
  }
  if (after_ && !is_rewritten) result = after_(result);
  done_.try_emplace(expr.node().get(), expr, result);
  return result;
}

Size Rewriter::operator()(const Size& size) {
  if (size.is_constant()) return size;
  return map_leaves(
      size, [this](const Size& leaf) { return rewrite_leaf(leaf); }, after_ && has_opaque(size) ? ~0ULL : mask_);
}

Size Rewriter::rewrite_leaf(const Size& leaf) {
  for (const auto& [symbol, value] : substitution_) {
    if (symbol == leaf) return value;
  }
  const Atom& atom = *atom_of(leaf);
  const Size begin = (*this)(atom.operands[0]);
  const Size end = (*this)(atom.operands[1]);
  const bool same_range = begin == atom.operands[0] && end == atom.operands[1];
  if (!atom.value) return same_range ? leaf : Size::symbol(atom.name, begin, end);
  const Expr value = (*this)(expr_of(atom));
  return same_range && value.node() == atom.value ? leaf : to_index(value, begin, end);
}

Sizes Rewriter::operator()(const Sizes& sizes) {
  Sizes result;
  result.reserve(sizes.size());
  for (const Size& size : sizes) result.push_back((*this)(size));
  return result;
}

Stmt Rewriter::operator()(const Stmt& stmt) {
  if (const auto* store = as<Store>(stmt)) {
    Store changed{store->buffer, (*this)(store->indices), (*this)(store->value), store->traffic};
    if (changed.indices == store->indices && changed.value.node() == store->value.node()) return stmt;
    return make_stmt({std::move(changed)});
  }
  if (const auto* loop = as<For>(stmt)) {
    For changed{(*this)(loop->var), (*this)(loop->body), loop->kind, loop->lanes};
    if (changed.var == loop->var && changed.body == loop->body) return stmt;
    return make_for(changed.var, changed.body, changed.kind, changed.lanes);
  }
  if (const auto* branch = as<If>(stmt)) {
    If changed{(*this)(branch->condition), (*this)(branch->body)};
    if (changed.condition.node() == branch->condition.node() && changed.body == branch->body) return stmt;
    return make_stmt({std::move(changed)});
  }
  if (const auto* prefetch = as<Prefetch>(stmt)) {
    Size index = (*this)(prefetch->index);
    return index == prefetch->index ? stmt
                                    : make_stmt({Prefetch{prefetch->buffer, std::move(index), prefetch->is_near}});
  }
  if (const auto* call = as<Call>(stmt)) {
    Sizes sizes = (*this)(call->sizes);
    return sizes == call->sizes ? stmt : make_stmt({Call{call->routine, call->buffers, std::move(sizes)}});
  }
  return map_children(stmt, [this](const Stmt& child) { return (*this)(child); });
}

Expr with_children(const Expr& expr, std::vector<Expr> operands, Sizes indices) {
  ExprNode node;
  node.op = expr->op;
  node.dtype = expr->dtype;
  node.function = expr->function;
  node.value = expr->value;
  node.buffer = expr->buffer;
  node.message = expr->message;
  node.operands = std::move(operands);
  node.indices = std::move(indices);
  return make_expr(std::move(node));
}

Expr substitute(const Expr& expr, const Substitution& substitution) { return Rewriter(substitution)(expr); }
Stmt substitute(const Stmt& stmt, const Substitution& substitution) { return Rewriter(substitution)(stmt); }

Substitution zip(const Sizes& symbols, const Sizes& values) {
  Substitution substitution;
  substitution.reserve(symbols.size());
  for (std::size_t k = 0; k < symbols.size(); ++k) substitution.emplace_back(symbols[k], values[k]);
  return substitution;
}

Stmt map_accesses(const Stmt& stmt, const std::function<Access(const Access&)>& redirect) {
  const auto moved = [&](const Buffer& buffer) { return redirect({buffer, Sizes(buffer.rank())}).buffer; };
  const std::function<Stmt(const Stmt&)> redirect_writes = [&](const Stmt& inner) {
    if (const auto* store = as<Store>(inner)) {
      Access to = redirect({store->buffer, store->indices});
      if (to.buffer == store->buffer && to.indices == store->indices) return inner;
      return make_stmt({Store{std::move(to.buffer), std::move(to.indices), store->value, store->traffic}});
    }
    if (const auto* call = as<Call>(inner)) {
      Call changed = *call;
      std::ranges::transform(call->buffers, changed.buffers.begin(), moved);
      return changed.buffers == call->buffers ? inner : make_stmt({std::move(changed)});
    }
    Stmt result = map_children(inner, redirect_writes);
    const auto* allocate = as<Allocate>(result);
    if (!allocate) return result;
    Buffer buffer = moved(allocate->buffer);
    return buffer == allocate->buffer ? result : make_allocate(std::move(buffer), allocate->body);
  };
  return redirect_writes(Rewriter([&](const Expr& expr) {
    if (expr->op != Op::load) return expr;
    Access to = redirect({expr->buffer, expr->indices});
    return to.buffer == expr->buffer && to.indices == expr->indices ? expr : to.buffer.at(std::move(to.indices));
  })(stmt));
}

void for_each_access(const Stmt& stmt, const std::function<void(const Access&, bool is_write)>& visit) {
  for_each_expr(stmt, [&](const Expr& expr) {
    if (expr->op == Op::load) visit({expr->buffer, expr->indices}, false);
  });
  for_each_stmt(stmt, [&](const Stmt& inner) {
    if (const auto* store = as<Store>(inner)) visit({store->buffer, store->indices}, true);
    if (const auto* call = as<Call>(inner)) {
      for (std::size_t k = 0; k < call->buffers.size(); ++k) visit({call->buffers[k], {}}, k == 0);
    }
  });
}

Size address_of(const Buffer& buffer, const Sizes& indices) {
  if (!buffer->members.empty()) return indices[1];
  Size address;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) address = address + indices[axis] * buffer->strides[axis];
  return address;
}

bool mentions(const Expr& expr, const Size& symbol) {
  std::unordered_set<const ExprNode*> seen;
  return mentions(*expr.node(), symbol, seen);
}

}  // namespace tenfuse
