#include "loops/stmt.h"

#include <set>

#include "core/fail.h"
#include "loops/walk.h"

namespace tenfuse {

Stmt make_stmt(StmtNode node) { return std::make_shared<const StmtNode>(std::move(node)); }

Stmt make_store(Buffer buffer, Sizes indices, Expr value) {
  if (value->is_literal) value = cast(buffer.dtype(), value);
  ensure(value.dtype() == buffer.dtype() && indices.size() == buffer.sizes().size(), "a store does not fit its buffer");
  return make_stmt({Store{std::move(buffer), std::move(indices), std::move(value)}});
}

Stmt make_for(Size var, Stmt body, LoopKind kind, int lanes) {
  ensure(var.is_symbol(), "a loop's variable is not a symbol");
  return make_stmt({For{std::move(var), std::move(body), kind, lanes}});
}

Stmt make_loops(const Sizes& vars, Stmt body) {
  for (auto var = vars.rbegin(); var != vars.rend(); ++var) body = make_for(*var, std::move(body));
  return body;
}

Stmt make_block(std::vector<Stmt> stmts) {
  Block block;
  for (Stmt& stmt : stmts) {
    if (const auto* nested = as<Block>(stmt)) {
      block.stmts.insert(block.stmts.end(), nested->stmts.begin(), nested->stmts.end());
    } else {
      block.stmts.push_back(std::move(stmt));
    }
  }
  return block.stmts.size() == 1 ? block.stmts[0] : make_stmt({std::move(block)});
}

Stmt make_if(Expr condition, Stmt body) { return make_stmt({If{std::move(condition), std::move(body)}}); }

Stmt make_allocate(Buffer buffer, Stmt body) { return make_stmt({Allocate{std::move(buffer), std::move(body)}}); }

std::vector<Stmt> statements_of(const Stmt& stmt) {
  const auto* block = as<Block>(stmt);
  return block != nullptr ? block->stmts : std::vector{stmt};
}

bool is_empty(const Stmt& stmt) {
  const auto* block = as<Block>(stmt);
  return block != nullptr && block->stmts.empty();
}

ExternalFunction address_of(const ExternalRoutine& routine) {
  if (routine.address == nullptr)
    fail("the routine {} is known by its symbol alone, so only an object file can call it", routine.symbol);
  return routine.address;
}

Size tasks_of(const Kernel& kernel) {
  const auto* loop = as<For>(kernel.body);
  return loop != nullptr && loop->kind == LoopKind::parallel ? loop->extent() : 1;
}

std::vector<std::string> failures_of(const Kernel& kernel) {
  std::set<std::string> messages;
  for_each_expr(kernel.body, [&](const Expr& expr) {
    if (expr->op == Op::checked) messages.insert(expr->message);
  });
  return {messages.begin(), messages.end()};
}

}  // namespace tenfuse
