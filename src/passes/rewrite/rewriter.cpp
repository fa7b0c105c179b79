#include "passes/rewrite/rewriter.h"

#include "core/fail.h"
#include "graph/annotation.h"

namespace tenfuse::passes {

Rewriter::Rewriter(Graph& graph, const PassOptions& options)
    : graph_(graph), options_(options), inference_(ir_of(graph), table_of(options)) {
  observe();
}

void Rewriter::observe() {
  ir::for_each_node(ir_of(graph_), [&](const Node* node) {
    reshapes_in_place_ |= is_in_place_view(*node, table());
    inference_.observe(*node);
  });
}

bool Rewriter::sweep(std::span<const Rule> rules) {
  if (reshapes_in_place_ || !sweep_block(ir_of(graph_), rules)) return false;
  dce(graph_, options_);
  aliases_.reset();
  observe();
  return true;
}

bool Rewriter::sweep_to_fixed_point(std::span<const Rule> rules) {
  bool changed = false;
  while (sweep(rules)) changed = true;
  return changed;
}

bool Rewriter::sweep_block(const ir::Block& block, std::span<const Rule> rules) {
  bool changed = false;
  for (Node* node : block) {
    for (const auto& inner : node->blocks()) changed |= sweep_block(*inner, rules);
    if (!node->is_used() || node->is(ir::kConstant)) continue;
    changed |= std::ranges::any_of(rules, [&](const Rule& rule) { return try_rule(rule, *node); });
  }
  return changed;
}

bool Rewriter::try_rule(const Rule& rule, Node& node) {
  bindings_.clear();
  if (!rule.pattern.match(node, bindings_)) return false;

  node_ = &node;
  const Node* anchor = node.previous();
  if (!rule.apply(*this)) {
    while (node.previous() != anchor) node.previous()->destroy();
    return false;
  }
  if (aliases_) {
    for (const Node* made = anchor->next(); made != &node; made = made->next()) aliases_->add(*made);
  }
  remove_if_dead(&node);
  return true;
}

/// At once, so that later rules see who really uses a value.
void Rewriter::remove_if_dead(Node* node) {
  std::vector<Node*> dead;
  const auto is_dead = [&](const Node* candidate) {
    return !candidate->is_used() && !candidate->is(ir::kParam) && is_pure(*candidate, table());
  };
  if (is_dead(node)) dead.push_back(node);
  while (!dead.empty()) {
    Node* last = dead.back();
    dead.pop_back();
    while (!last->inputs().empty()) {
      Node* producer = last->inputs().back()->node();
      last->remove_input(last->inputs().size() - 1);
      if (is_dead(producer)) dead.push_back(producer);
    }
    last->destroy();
  }
}

Value* Rewriter::operator[](std::string_view name) const {
  const auto found = std::ranges::find(bindings_, name, &Pattern::Bindings::value_type::first);
  ensure(found != bindings_.end(), "the pattern binds no such name");
  return found->second;
}

Aliases& Rewriter::aliases() { return aliases_ ? *aliases_ : aliases_.emplace(ir_of(graph_), table()); }

bool Rewriter::is_unchanging(const Value* value) {
  return !value || (!reshapes_in_place_ && !aliases().is_written(value));
}

bool Rewriter::forward(Value* old, Value* same) {
  // The users of a traced number promote in another way than those of the tensor that was made of it.
  if (!old->is_used() || (ir::is_traced_number(same) && !passes_objects(*old->node()))) return false;
  if (aliases_) aliases_->unite(old, same);
  if (same->name().empty()) same->set_name(old->name());
  old->replace_uses_with(same);
  return true;
}

bool Rewriter::share(Value* equal) {
  const TensorType* before = tensor(result());
  const TensorType* after = tensor(equal);
  return before && after && same_layout(*before, *after) && aliases().may_share(result(), equal) && forward(equal);
}

bool Rewriter::replace_in_outline(Value* fresh, const Outline& outline) {
  if (!tensor(fresh)) fresh->set_type(outline.type());
  fresh->set_name(result()->name());
  return forward(fresh);
}

bool Rewriter::replace(Value* old, Value* fresh) {
  if (!tensor(old) || !tensor(fresh)) return false;
  const TensorType before = *tensor(old);
  if (!same_layout(before, *tensor(fresh)) && same_layout(before, TensorType::contiguous(before.dtype, before.sizes))) {
    fresh = op("aten::contiguous", {fresh});
  }
  if (!same_layout(before, *tensor(fresh))) return false;
  fresh->set_name(old->name());
  return forward(old, fresh);
}

}  // namespace tenfuse::passes
