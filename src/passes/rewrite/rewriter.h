#pragma once

// A rule is a pattern, and a function that checks its conditions and names the replacement:
//
//     {"aten::t(aten::t(x))", [](Rewriter& r) { return r.forward(r["x"]); }}
//
// What holds for every rule is checked here: the type stays, a fresh output stays fresh, no write comes to show, and
// a rule that gives up leaves nothing behind.

#include <span>

#include "passes/analysis/aliases.h"
#include "passes/analysis/outlines.h"
#include "passes/rewrite/emitter.h"
#include "passes/rewrite/pattern.h"

namespace tenfuse::passes {

class Rewriter;

struct Rule {
  Pattern pattern;
  /// Returns whether it changed the graph.
  std::function<bool(Rewriter&)> apply;
};

class Rewriter {
 public:
  Rewriter(Graph& graph, const PassOptions& options);

  /// Tries the rules on each node in order, in blocks too, and removes the code that they leave dead.
  bool sweep(std::span<const Rule> rules);
  bool sweep_to_fixed_point(std::span<const Rule> rules);

  /// The node that matched, and its result.
  Node& node() const { return *node_; }
  Value* result() const { return node_->output(); }
  /// What the pattern bound to this name.
  Value* operator[](std::string_view name) const;

  const PassOptions& options() const { return options_; }
  const OpTable& table() const { return inference_.table(); }
  Inference& inference() { return inference_; }
  /// Null where the type is not complete, and for null.
  const TensorType* tensor(const Value* value) { return value ? inference_.tensor(value) : nullptr; }
  /// Whether `value`, which may be null, is the same wherever it is read.
  bool is_unchanging(const Value* value);

  /// Adds nodes before the one that matched.
  Emitter emitter() { return {inference_, node_}; }
  Value* op(std::string_view kind, const std::vector<Operand>& operands) { return emitter().op(kind, operands); }

  // Each of these gives the result's users another value, or returns false where that would be wrong.

  /// `same` is the very same scalar, or views the same memory in the same way.
  bool forward(Value* same) { return forward(result(), same); }
  bool forward(Value* old, Value* same);
  bool fold(ir::Constant constant) { return forward(emitter().constant(std::move(constant), result()->type())); }
  /// `equal` is another tensor that exists already and holds the same values.
  bool share(Value* equal);
  /// `fresh` is a tensor that the rule has just made.
  bool replace(Value* fresh) { return replace(result(), fresh); }
  bool replace(Value* old, Value* fresh);
  /// The same where sizes are not known, and both have this outline.
  bool replace_in_outline(Value* fresh, const Outline& outline);

 private:
  void observe();
  bool sweep_block(const ir::Block& block, std::span<const Rule> rules);
  bool try_rule(const Rule& rule, Node& node);

  void remove_if_dead(Node* node);
  Aliases& aliases();

  Graph& graph_;
  const PassOptions& options_;
  Inference inference_;
  /// Made when a rule first needs it.
  std::optional<Aliases> aliases_;
  /// After `x.t_()` the type of `x` is no longer true, so no rule is tried. fold-constants replaces such ops.
  bool reshapes_in_place_ = false;
  Node* node_ = nullptr;
  Pattern::Bindings bindings_;
};

}  // namespace tenfuse::passes
