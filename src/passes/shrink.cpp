#include "tenfuse/shrink.h"

#include "core/fail.h"
#include "ops/evaluate.h"
#include "ops/reference.h"
#include "passes/pipeline.h"
#include "passes/prepare/containers.h"

namespace tenfuse {
namespace {

using namespace passes;

/// The nodes that compute a tensor or have an effect, in order.
std::vector<Node*> ops_of(const Graph& graph) {
  std::vector<Node*> nodes;
  for (Node* node : ir_of(graph)) {
    if (!node->is(ir::kConstant) && !constructs(*node)) nodes.push_back(node);
  }
  return nodes;
}

std::pair<std::size_t, std::size_t> size_of(const Graph& graph) {
  return {ops_of(graph).size(), ir_of(graph).outputs().size()};
}

class Shrinker {
 public:
  Shrinker(TestCase start, const std::function<bool(const TestCase&)>& fails, const OpTable* ops)
      : best_(std::move(start)), fails_(fails), ops_(ops) {}

  TestCase run() && {
    if (!fails_(best_)) fail("the graph does not fail, so there is nothing to reduce");
    // Where the fault lies in preparing, the graph shrinks as it was written.
    if (TestCase prepared = best_; try_prepare(prepared.graph, options_for(prepared))) {
      must_compile_ = true;
      is_prepared_ = fails_(prepared);
      if (is_prepared_) best_ = std::move(prepared);
    }
    flatten_outputs(ir_of(best_.graph));
    for (bool progress = true; progress;) {
      progress = remove_outputs();
      progress |= remove_effects();
      progress |= trim_tail();
      progress |= is_prepared_ && cut_head();
    }
    remove_unused_inputs();
    return std::move(best_);
  }

 private:
  PassOptions options_for(const TestCase& test) const { return {.ops = ops_, .examples = test.tensors}; }

  /// Keeps what `edit` makes of the best case, if that is smaller and still fails.
  bool attempt(const std::function<void(TestCase&)>& edit) {
    TestCase candidate = best_;
    try {
      edit(candidate);
    } catch (const Error&) {
      return false;
    }
    dce(candidate.graph, {.ops = ops_});
    if (size_of(candidate.graph) >= size_of(best_.graph) || !still_fails(candidate)) return false;
    best_ = std::move(candidate);
    return true;
  }

  bool still_fails(const TestCase& candidate) const {
    Graph trial = candidate.graph;
    return (!must_compile_ || try_prepare(trial, options_for(candidate))) && fails_(candidate);
  }

  /// Tries `edit` on ranges of what `count` counts: long ones first, and from the end.
  bool attempt_ranges(const std::function<std::size_t()>& count,
                      const std::function<void(TestCase&, std::size_t, std::size_t)>& edit) {
    bool progress = false;
    for (std::size_t length = count(); length > 0; length /= 2) {
      for (std::size_t end = count(); end > 0; end = std::min(end - std::min(end, length), count())) {
        progress |= attempt([&](TestCase& test) { edit(test, end - std::min(end, length), end); });
      }
    }
    return progress;
  }

  bool remove_outputs() {
    return attempt_ranges([&] { return ir_of(best_.graph).outputs().size(); },
                          [&](TestCase& test, std::size_t begin, std::size_t end) {
                            while (end-- > begin) remove_output(test.graph, static_cast<int>(end), {.ops = ops_});
                          });
  }

  /// What is still there with no use has an effect, as a write to an input has.
  static std::vector<Node*> effects_of(const Graph& graph) {
    std::vector<Node*> nodes = ops_of(graph);
    std::erase_if(nodes, [](const Node* node) { return node->is_used(); });
    return nodes;
  }

  bool remove_effects() {
    return attempt_ranges([&] { return effects_of(best_.graph).size(); },
                          [](TestCase& test, std::size_t begin, std::size_t end) {
                            const std::vector<Node*> nodes = effects_of(test.graph);
                            while (end-- > begin) nodes[end]->destroy();
                          });
  }

  bool trim_tail() {
    bool progress = false;
    for (std::size_t steps = ops_of(best_.graph).size(); steps > 0; steps /= 2) {
      while (attempt([&](TestCase& test) { trim(test.graph, static_cast<int>(steps), options_for(test)); })) {
        remove_outputs();
        progress = true;
      }
    }
    return progress;
  }

  bool cut_head() {
    return attempt_ranges(
        [&] { return ops_of(best_.graph).size(); },
        [&](TestCase& test, std::size_t begin, std::size_t end) { replace_by_inputs(test, begin, end); });
  }

  /// The tensors that a range of ops hands to later ones become inputs, with the values that the reference gives them.
  void replace_by_inputs(TestCase& test, std::size_t begin, std::size_t end) {
    ir::Graph& code = ir_of(test.graph);
    const std::vector<Node*> nodes = ops_of(test.graph);
    std::vector<Tensor> values = values_of(test, begin, end);
    auto value = values.begin();
    for (Value* result : tensors_of(nodes, begin, end)) {
      std::string name = fmt::format("v{}", inputs_made_++);
      while (test.tensors.contains(name) || std::ranges::count(code.inputs(), name, &Value::name) > 0) name += '_';
      result->replace_uses_with(code.add_input(result->type(), name));
      test.tensors.emplace(name, *value++);
    }
    drop_unused_inputs(test);
  }

  static Values tensors_of(const std::vector<Node*>& nodes, std::size_t begin, std::size_t end) {
    Values tensors;
    for (const Node* node : std::span(nodes).subspan(begin, end - begin)) {
      std::ranges::copy_if(node->outputs(), std::back_inserter(tensors),
                           [](const Value* output) { return output->tensor() && output->is_used(); });
    }
    return tensors;
  }

  std::vector<Tensor> values_of(const TestCase& test, std::size_t begin, std::size_t end) const {
    Graph head = test.graph;
    const std::vector<Node*> effects = effects_of(head);
    ir_of(head).result()->set_inputs(tensors_of(ops_of(head), begin, end));
    for (Node* effect : effects) effect->destroy();
    dce(head, {.ops = ops_});
    std::vector<Tensor> inputs;
    for (const Value* input : ir_of(head).inputs()) {
      const Tensor* example = example_for(test.tensors, input->name());
      if (!example) break;
      inputs.push_back(*example);
    }
    return ops::run_reference(ops::program_of(ir_of(head), table_of({.ops = ops_})), inputs, MathLibrary::libm);
  }

  /// An input with a symbolic size stays, since it may be what tells that size.
  void drop_unused_inputs(TestCase& test) const {
    dce(test.graph, {.ops = ops_});
    const ir::Graph& code = ir_of(test.graph);
    for (std::size_t i = code.inputs().size(); i-- > 0;) {
      const Value* input = code.inputs()[i];
      const bool is_symbolic = input->type().symbol() ||
                               (input->tensor() && !std::ranges::all_of(input->tensor()->sizes, &Size::is_constant));
      if (input->is_used() || is_symbolic) continue;
      test.tensors.erase(input->name());
      code.param()->remove_output(i);
    }
  }

  void remove_unused_inputs() {
    TestCase candidate = best_;
    drop_unused_inputs(candidate);
    if (is_prepared_) {
      // The weights are in the graph by now.
      NamedTensors needed;
      for (const std::string& name : candidate.graph.input_names()) {
        if (const Tensor* example = example_for(candidate.tensors, name)) needed.emplace(name, *example);
      }
      candidate.tensors = std::move(needed);
    }
    if (still_fails(candidate)) best_ = std::move(candidate);
  }

  TestCase best_;
  const std::function<bool(const TestCase&)>& fails_;
  const OpTable* ops_;
  bool must_compile_ = false;
  bool is_prepared_ = false;
  int inputs_made_ = 0;
};

}  // namespace

TestCase shrink(TestCase start, const std::function<bool(const TestCase&)>& fails, const OpTable* ops) {
  return Shrinker(std::move(start), fails, ops).run();
}

}  // namespace tenfuse
