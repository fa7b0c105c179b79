#include "loops/simplify.h"

#include "loops/walk.h"

namespace tenfuse {
namespace {

std::optional<Size> as_index(const Expr& expr) {
  if (expr->op == Op::index) return expr->indices.front();
  if (expr->op != Op::constant || expr->dtype != DType::int64) return std::nullopt;
  // Differences of indices must not overflow.
  constexpr std::int64_t kLargest = std::int64_t{1} << 60;
  const std::int64_t value = expr->value.as_integer();
  return value > -kLargest && value < kLargest ? std::optional<Size>(value) : std::nullopt;
}

std::optional<bool> decide(Op op, const Size& a, const Size& b) {
  if (op == Op::lt) return decide(Op::le, a + 1, b);
  if (op == Op::le) {
    if (provably_le(a, b)) return true;
    return provably_lt(b, a) ? std::optional(false) : std::nullopt;
  }
  if (provably_equal(a, b)) return op == Op::eq;
  return provably_lt(a, b) || provably_lt(b, a) ? std::optional(op == Op::ne) : std::nullopt;
}

Expr simplify_comparison(const Expr& expr) {
  const std::optional<Size> a = as_index(expr->operands[0]);
  const std::optional<Size> b = as_index(expr->operands[1]);
  const std::optional<bool> outcome = a && b ? decide(expr->op, *a, *b) : std::nullopt;
  return outcome ? make_constant(DType::boolean, Scalar::of_integer(*outcome ? 1 : 0)) : expr;
}

Expr simplify_node(const Expr& expr) {
  switch (expr->op) {
    case Op::lt:
    case Op::le:
    case Op::eq:
    case Op::ne: return simplify_comparison(expr);
    default: return expr;
  }
}

bool uses(const Stmt& stmt, const Buffer& buffer) {
  bool found = false;
  for_each_access(stmt, [&](const Access& access, bool /*is_write*/) { found = found || access.buffer == buffer; });
  return found;
}

Stmt simplify_structure(const Stmt& stmt) {
  if (const auto* loop = as<For>(stmt)) {
    if (provably_le(loop->var.end(), loop->var.begin())) return make_block({});
    const bool is_plain = loop->kind == LoopKind::serial || loop->kind == LoopKind::unrolled;
    if (is_plain && loop->extent() == 1) {
      return simplify_structure(substitute(loop->body, {{loop->var, loop->var.begin()}}));
    }
  }
  if (const auto* branch = as<If>(stmt); branch != nullptr && branch->condition->op == Op::constant) {
    return branch->condition->value.bits != 0 ? simplify_structure(branch->body) : make_block({});
  }

  Stmt result = map_children(stmt, simplify_structure);
  if (const auto* loop = as<For>(result); loop != nullptr && is_empty(loop->body)) return loop->body;
  if (const auto* branch = as<If>(result); branch != nullptr && is_empty(branch->body)) return branch->body;
  if (const auto* allocation = as<Allocate>(result)) {
    if (!uses(allocation->body, allocation->buffer)) return allocation->body;
  }
  return result;
}

}  // namespace

Stmt simplify(const Stmt& stmt) {
  // Inlining a loop narrows the ranges inside it, which may decide more.
  Stmt result = stmt;
  for (Stmt previous; result != previous;) {
    previous = result;
    result = Rewriter(simplify_node)(simplify_structure(result));
  }
  return result;
}

Expr simplify(const Expr& expr) { return Rewriter(simplify_node)(expr); }

}  // namespace tenfuse
