#include "passes/analysis/inference.h"

namespace tenfuse::passes {
namespace {

class TypeFixer {
 public:
  TypeFixer(const ir::Graph& graph, const OpTable& table) : inference_(graph, table) {}

  /// `commit` is off while a loop's body is tried with types that may not hold in every iteration.
  void walk(const ir::Block& block, bool commit) {
    for (Node* node : block) {
      if (!commit || block.parent()) {
        for (const Value* output : node->outputs()) inference_.assume(output, nullptr);
      }
      if (node->is(ir::kIf)) {
        infer_if(*node, commit);
      } else if (node->is(ir::kLoop)) {
        infer_loop(*node, commit);
      } else {
        infer_op(*node, commit);
      }
      if (commit) annotate(node->outputs());
    }
  }

  bool changed = false;
  std::vector<Error> problems;

 private:
  void infer_op(Node& node, bool commit) {
    try {
      const bool is_known =
          (node.owner().parent() ? inference_.infer(node) : inference_.infer_and_name(node)).has_value();
      // After `x.t_()`, `x` has the result's type.
      if (is_known && node.outputs().size() == 1 && is_in_place_view(node, inference_.table())) {
        inference_.assume(node.input(0), inference_.known(node.output()));
      }
    } catch (const Error& problem) {
      // A block may never run with these types, so only what claims a type there can be wrong.
      const auto is_annotated = [](const Value* output) { return output->type().partial().dtype.has_value(); };
      if (commit && (!node.owner().parent() || std::ranges::any_of(node.outputs(), is_annotated)))
        problems.push_back(problem);
    }
  }

  void infer_if(const Node& node, bool commit) {
    for (const auto& block : node.blocks()) walk(*block, commit);
    const ops::Value* condition = inference_.known(node.input(0));
    const bool* taken = condition ? condition->as<bool>() : nullptr;
    for (std::size_t i = 0; i < node.outputs().size(); ++i) {
      const Value* if_true = node.blocks()[0]->outputs()[i];
      const Value* if_false = node.blocks()[1]->outputs()[i];
      if (taken) {
        inference_.assume(node.output(i), inference_.known(*taken ? if_true : if_false));
      } else if (inference_.type(if_true) == inference_.type(if_false)) {
        assume_type(node.output(i), inference_.tensor(if_true));
      }
    }
  }

  /// A carried tensor has a type where the body gives back the one that it came in with.
  void infer_loop(const Node& node, bool commit) {
    const ir::Block& body = *node.blocks()[0];
    const std::size_t carried = node.outputs().size();
    for (std::size_t i = 0; i < carried; ++i) assume_type(body.inputs()[i + 1], inference_.tensor(node.input(i + 2)));
    walk(body, false);
    bool is_invariant = true;
    for (std::size_t i = 0; i < carried; ++i) {
      const Value* input = body.inputs()[i + 1];
      is_invariant &= !inference_.tensor(input) || inference_.type(input) == inference_.type(body.outputs()[i + 1]);
    }
    for (std::size_t i = 0; i < carried; ++i) {
      if (!is_invariant) assume_type(body.inputs()[i + 1], nullptr);
      assume_type(node.output(i), is_invariant ? inference_.tensor(body.inputs()[i + 1]) : nullptr);
    }
    if (!commit) return;
    annotate(body.inputs());
    walk(body, true);
  }

  void assume_type(const Value* value, const TensorType* type) {
    const ops::Value placeholder = type ? ops::Value(ops::placeholder(*type)) : ops::Value();
    inference_.assume(value, type ? &placeholder : nullptr);
  }

  void annotate(const Values& values) {
    for (Value* value : values) changed |= inference_.annotate(value);
  }

  Inference inference_;
};

}  // namespace

bool fixup_types(Graph& graph, const PassOptions& options) {
  const bool completed = complete_input_types(ir_of(graph));
  TypeFixer fixer(ir_of(graph), table_of(options));
  fixer.walk(ir_of(graph), true);
  report(fixer.problems);
  return completed || fixer.changed;
}

}  // namespace tenfuse::passes
