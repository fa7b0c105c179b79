#include "loops/nest/nest.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "core/stack.h"
#include "loops/nest/dependence.h"
#include "loops/nest/in_bounds.h"
#include "loops/transform.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

using Names = std::set<std::string>;

Names names_in(const Stmt& root) {
  Names names;
  for_each_stmt(root, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) names.insert(loop->var.name());
  });
  return names;
}

/// A new name avoids `present` too, so that it captures no variable and displaces no later loop. `numbers` has the last
/// that each name was given.
Stmt name_apart(const Stmt& stmt, Names& taken, const Names& present, std::map<std::string, int>& numbers) {
  Stmt named = stmt;
  if (const auto* loop = as<For>(stmt); loop != nullptr && !taken.insert(loop->var.name()).second) {
    int& number = numbers.try_emplace(loop->var.name(), 1).first->second;
    std::string name;
    do name = fmt::format("{}_{}", loop->var.name(), ++number);
    while (present.contains(name) || !taken.insert(name).second);
    named = with_name(*loop, name);
  }
  return map_children(named, [&](const Stmt& child) { return name_apart(child, taken, present, numbers); });
}

bool descend(const Stmt& stmt, const std::string& name, std::vector<Stmt>& path) {
  path.push_back(stmt);
  const auto* loop = as<For>(stmt);
  bool found = loop != nullptr && loop->var.name() == name;
  for_each_child(stmt, [&](const Stmt& child) { found = found || descend(child, name, path); });
  if (!found) path.pop_back();
  return found;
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
    if (const auto* store = as<Store>(stmt)) add_free_symbols(store->indices, bound, symbols);
    if (const auto* call = as<Call>(stmt)) add_free_symbols(call->sizes, bound, symbols);
  });
  for_each_expr(loops, [&](const Expr& expr) { add_free_symbols(expr->indices, bound, symbols); });
}

/// The results of one fold share their loops.
Stmt loops_of_fold(const Definition& definition, const std::vector<Buffer>& results) {
  const auto store_all = [&](const std::vector<Expr>& values) {
    std::vector<Stmt> stores;
    for (const Buffer& result : results)
      stores.push_back(make_store(result, definition.axes, values[result->definition->as<Fold>()->result]));
    return make_block(std::move(stores));
  };
  return make_loops(definition.axes, fold_in_locals(*definition.as<Fold>(), results[0].name(), make_loops, store_all));
}

bool are_of_one_fold(const Buffer& a, const Buffer& b) {
  const auto* x = a->definition->as<Fold>();
  const auto* y = b->definition ? b->definition->as<Fold>() : nullptr;
  const auto are_shared = [](const auto& p, const auto& q) {
    return std::ranges::equal(p, q, {}, &Expr::node, &Expr::node);
  };
  return x != nullptr && y != nullptr && a.sizes() == b.sizes() && x->inner_axes == y->inner_axes &&
         are_shared(x->next, y->next) && are_shared(x->initial, y->initial);
}

}  // namespace

LoopTree::LoopTree(std::vector<Buffer> outputs) : root_(make_block({})), outputs_(std::move(outputs)) {
  for (const Buffer& output : outputs_) {
    if (!output.defined()) fail("an output of the loop nest is an undefined buffer");
    if (!output->definition) fail("{} cannot be an output: it is not made by compute or reduce", output.name());
    if (std::ranges::count(outputs_, output) > 1) fail("{} is given twice as an output", output.name());
  }
  with_stack(kCompilerStackBytes, [&] {
    std::vector<Stmt> stmts;
    const std::vector<Buffer> order = topological_order(outputs_);
    std::unordered_set<Buffer, BufferHash> done;
    for (auto buffer = order.begin(); buffer != order.end(); ++buffer) {
      add_symbols_of(*buffer, symbols_);
      if (!(*buffer)->definition) {
        guard_sizes(sources_.emplace_back(*buffer), guards_);
        continue;
      }
      if (done.contains(*buffer)) continue;
      const Definition definition = in_bounds(*buffer, *(*buffer)->definition, guards_);
      std::vector<Buffer> results;
      if (definition.is<Fold>())
        std::copy_if(buffer, order.end(), std::back_inserter(results), std::bind_front(are_of_one_fold, *buffer));
      done.insert(results.begin(), results.end());
      stmts.push_back(results.size() > 1 ? loops_of_fold(definition, results) : loops_of(*buffer, definition));
      add_free_symbols(stmts.back(), symbols_);
    }
    replace_root(make_block(std::move(stmts)));
  });
}

std::set<std::string> LoopTree::loop_names() const { return names_in(root_); }

bool LoopTree::is_output(const Buffer& buffer) const { return std::ranges::count(outputs_, buffer) > 0; }

std::vector<Buffer> LoopTree::temporaries() const {
  std::unordered_set<Buffer, BufferHash> known(sources_.begin(), sources_.end());
  known.insert(outputs_.begin(), outputs_.end());
  std::vector<Buffer> found;
  for (const Stmt& stmt : statements_of(root_)) {
    for (const MemoryAccess& access : accesses_of(stmt)) {
      if (known.insert(access.buffer).second) found.push_back(access.buffer);
    }
  }
  return found;
}

Stmt LoopTree::closed() const {
  const std::vector<Buffer> all = temporaries();
  Stmt stmt = root_;
  for (auto buffer = all.rbegin(); buffer != all.rend(); ++buffer) stmt = make_allocate(*buffer, stmt);
  return stmt;
}

std::vector<Stmt> LoopTree::path_to(const Loop& loop) const {
  std::vector<Stmt> path;
  if (descend(root_, loop.name, path)) return path;
  if (std::ranges::count(tails, loop.name, &PendingTail::name) > 0) throw TailIsNamed{loop.name};
  std::string names;
  for (const std::string& name : loop_names()) names += (names.empty() ? "" : ", ") + name;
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
  Names taken = loop_names();
  for (const std::string& name : names_in(replaced)) taken.erase(name);
  for (const Size& symbol : symbols_) taken.insert(symbol.name());
  for (const PendingTail& tail : tails) taken.insert(tail.name);
  std::map<std::string, int> numbers;
  return name_apart(stmt, taken, names_in(stmt), numbers);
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

void edit(std::shared_ptr<const LoopTree>& nest, const std::string& action,
          const std::function<void(LoopTree&)>& change) try {
  if (nest->schedule == LoopTree::Schedule::automatic) fail("auto_schedule has taken the whole schedule");
  with_stack(kCompilerStackBytes, [&] {
    for (LoopTree start = *nest;;) {
      try {
        LoopTree copy = start;
        copy.schedule = LoopTree::Schedule::by_hand;
        change(copy);
        // Any change may take away the independence that a vector or parallel loop was granted for.
        check_kinds(copy.root());
        copy.drop_lost_tails();
        nest = std::make_shared<const LoopTree>(std::move(copy));
        return;
      } catch (const TailIsNamed& tail) {
        start.peel(tail.name);
      } catch (const Error&) {
        // What a mask forbids, a tail may allow.
        if (start.tails.empty()) throw;
        start = start.peeled();
      }
    }
  });
} catch (const Error& error) {
  fail("cannot {}: {}", action, error.message());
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

}  // namespace tenfuse
