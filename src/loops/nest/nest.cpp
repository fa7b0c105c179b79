#include "loops/nest/nest.h"

#include <algorithm>

#include "loops/definition.h"
#include "loops/nest/bounds.h"
#include "loops/transform.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

using Names = std::set<std::string>;

Names loop_names(const Stmt& root) {
  Names names;
  for_each_stmt(root, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) names.insert(loop->var.name());
  });
  return names;
}

/// A new name avoids `present` too, so that it captures no variable and displaces no later loop.
Stmt name_apart(const Stmt& stmt, Names& taken, const Names& present) {
  Stmt named = stmt;
  if (const auto* loop = as<For>(stmt)) {
    std::string name = loop->var.name();
    for (int number = 2; taken.contains(name) || (number > 2 && present.contains(name)); ++number) {
      name = fmt::format("{}_{}", loop->var.name(), number);
    }
    taken.insert(name);
    if (name != loop->var.name()) named = with_name(*loop, name);
  }
  return map_children(named, [&](const Stmt& child) { return name_apart(child, taken, present); });
}

bool descend(const Stmt& stmt, const std::string& name, std::vector<Stmt>& path) {
  path.push_back(stmt);
  const auto* loop = as<For>(stmt);
  bool found = loop != nullptr && loop->var.name() == name;
  for_each_child(stmt, [&](const Stmt& child) { found = found || descend(child, name, path); });
  if (!found) path.pop_back();
  return found;
}

void check_kinds_within(const Stmt& stmt, std::int64_t copies) {
  if (const auto* loop = as<For>(stmt)) {
    const Size extent = loop->extent();
    if (loop->kind == LoopKind::unrolled) {
      if (!extent.is_constant()) {
        fail("the extent of {}, {}, is not a constant; split it first", loop->var.name(), extent.str());
      }
      copies *= std::clamp<std::int64_t>(extent.constant(), 1, kMostUnrolledCopies + 1);
      if (copies > kMostUnrolledCopies) {
        fail("unrolling {} would make more than {} copies of its body", loop->var.name(), kMostUnrolledCopies);
      }
    } else if (loop->kind != LoopKind::serial) {
      forbid(find_carried_dependence(accesses_of(loop->body), loop->var));
    }
  }
  for_each_child(stmt, [&](const Stmt& child) { check_kinds_within(child, copies); });
}

/// Refuses a read that is sure to leave its buffer. That is decided for sums of variables whose ranges are fixed.
void check_reads(const Buffer& reader, const Stmt& loops) {
  bool has_cases = false;
  for_each_expr(loops, [&](const Expr& expr) { has_cases |= expr->op == Op::cases; });
  if (has_cases) return;
  for (const MemoryAccess& access : accesses_of(loops)) {
    const auto is_fixed = [&](const Size& var) {
      return bound_of(var.end(), access.loops, Extreme::highest) == var.end() && !provably_le(var.end(), var.begin());
    };
    if (!access.indices || !std::ranges::all_of(access.loops, is_fixed)) continue;
    for (int axis = 0; axis < access.buffer.rank(); ++axis) {
      const Size& index = (*access.indices)[axis];
      const Size& size = access.buffer.sizes()[axis];
      if (!std::ranges::all_of(terms_of(index), [](const Term& term) { return term.unit().is_symbol(); })) continue;
      const Size lowest = bound_of(index, access.loops, Extreme::lowest).value_or(0);
      const Size highest = bound_of(index, access.loops, Extreme::highest).value_or(-1);
      if (provably_lt(lowest, 0) || provably_le(size, highest)) {
        fail("in {}, {} goes from {} to {} along axis {}, whose size is {}", reader.name(), access.str(), lowest.str(),
             highest.str(), axis, size.str());
      }
    }
  }
}

void add_free_symbols(const Sizes& sizes, const Sizes& bound, Sizes& symbols) {
  for (const Size& size : sizes) {
    for_each_leaf(size, [&](const Size& leaf) {
      if (!leaf.is_symbol() || std::ranges::count(bound, leaf) > 0 || std::ranges::count(symbols, leaf) > 0) return;
      symbols.push_back(leaf);
      add_free_symbols({leaf.begin(), leaf.end()}, bound, symbols);
    });
  }
}

void add_free_symbols(const Stmt& loops, Sizes& symbols) {
  Sizes bound;
  for_each_stmt(loops, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) {
      bound.push_back(loop->var);
      add_free_symbols({loop->var.begin(), loop->var.end()}, bound, symbols);
    }
    if (const auto* call = as<Call>(stmt)) add_free_symbols(call->sizes, bound, symbols);
  });
  for_each_expr(loops, [&](const Expr& expr) { add_free_symbols(expr->indices, bound, symbols); });
}

}  // namespace

LoopTree::LoopTree(std::vector<Buffer> outputs) : root_(make_block({})), outputs_(std::move(outputs)) {
  for (const Buffer& output : outputs_) {
    if (!output.defined()) fail("an output of the loop nest is an undefined buffer");
    if (!output->definition) fail("{} cannot be an output: it is not made by compute or reduce", output.name());
    if (std::ranges::count(outputs_, output) > 1) fail("{} is given twice as an output", output.name());
  }
  std::vector<Stmt> stmts;
  for (const Buffer& buffer : topological_order(outputs_)) {
    add_symbols_of(buffer, symbols_);
    if (!buffer->definition) {
      sources_.push_back(buffer);
      continue;
    }
    stmts.push_back(loops_of(buffer));
    check_reads(buffer, stmts.back());
    add_free_symbols(stmts.back(), symbols_);
  }
  replace_root(make_block(std::move(stmts)));
}

bool LoopTree::is_output(const Buffer& buffer) const { return std::ranges::count(outputs_, buffer) > 0; }

Stmt LoopTree::closed() const {
  std::vector<Buffer> temporaries;
  for (const MemoryAccess& access : accesses_of(root_)) {
    const bool is_known =
        std::ranges::count(sources_, access.buffer) + std::ranges::count(temporaries, access.buffer) > 0;
    if (!is_known && !is_output(access.buffer)) temporaries.push_back(access.buffer);
  }
  Stmt stmt = root_;
  for (auto buffer = temporaries.rbegin(); buffer != temporaries.rend(); ++buffer) stmt = make_allocate(*buffer, stmt);
  return stmt;
}

std::vector<Stmt> LoopTree::path_to(const Loop& loop) const {
  std::vector<Stmt> path;
  if (descend(root_, loop.name, path)) return path;
  std::string names;
  for (const std::string& name : loop_names(root_)) names += (names.empty() ? "" : ", ") + name;
  fail("the nest has no loop named '{}'; it has {}", loop.name, names.empty() ? "none" : names);
}

Sizes LoopTree::vars_down_to(const Loop& loop) const {
  Sizes vars;
  for (const Stmt& stmt : path_to(loop)) {
    if (const auto* outer = as<For>(stmt)) vars.push_back(outer->var);
  }
  return vars;
}

Stmt LoopTree::named_apart(const Stmt& stmt, const Stmt& replaced) const {
  Names taken = loop_names(root_);
  for (const std::string& name : loop_names(replaced)) taken.erase(name);
  for (const Size& symbol : symbols_) taken.insert(symbol.name());
  return name_apart(stmt, taken, loop_names(stmt));
}

Stmt LoopTree::replace(const std::vector<Stmt>& path, const Stmt& replacement) {
  Stmt named = named_apart(replacement, path.back());
  Stmt rebuilt = named;
  for (std::size_t level = path.size() - 1; level > 0; --level) {
    rebuilt = map_children(path[level - 1], [&](const Stmt& child) { return child == path[level] ? rebuilt : child; });
  }
  root_ = std::move(rebuilt);
  return named;
}

void LoopTree::check_kinds() const { check_kinds_within(root_, 1); }

void edit(std::shared_ptr<const LoopTree>& nest, const std::string& action,
          const std::function<void(LoopTree&)>& change) {
  auto copy = std::make_shared<LoopTree>(*nest);
  try {
    change(*copy);
    // Any change may take away the independence that a vector or parallel loop was granted for.
    copy->check_kinds();
  } catch (const Error& error) {
    fail("cannot {}: {}", action, error.message());
  }
  nest = std::move(copy);
}

void add_symbols_of(const Buffer& buffer, Sizes& symbols) {
  add_free_symbols(buffer.sizes(), {}, symbols);
  add_free_symbols(buffer.strides(), {}, symbols);
}

void for_each_child(const Stmt& stmt, const std::function<void(const Stmt&)>& visit) {
  map_children(stmt, [&](const Stmt& child) {
    visit(child);
    return child;
  });
}

const std::string& name_of(const Buffer& buffer) {
  if (!buffer.defined()) fail("the buffer is undefined");
  return buffer.name();
}

std::vector<Stmt> statements_of(const Stmt& stmt) {
  const auto* block = as<Block>(stmt);
  return block != nullptr ? block->stmts : std::vector{stmt};
}

}  // namespace tenfuse
