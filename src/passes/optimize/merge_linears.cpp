// q = linear(x, wq), k = linear(x, wk)  =>  y = linear(x, cat(wq, wk)), q = y[..., :n], k = y[..., n:]
//
// Each column is summed in the same order as before, so no bit changes.

#include <unordered_map>

#include "passes/analysis/weight_uses.h"
#include "passes/rewrite/cats.h"

namespace tenfuse::passes {
namespace {

/// Where a kind of linear layer has its operands.
struct Form {
  std::size_t input;
  std::size_t weight;
  std::size_t bias;
  /// The weight's axis of output features.
  std::size_t axis;
};

std::optional<Form> form_of(const Node& node) {
  if (node.outputs().size() != 1) return std::nullopt;
  if (node.is("aten::linear")) return Form{0, 1, 2, 0};
  if (is_any(node, {"aten::mm", "aten::matmul"})) return Form{0, 1, 2, 1};
  const auto is_one = [&](std::size_t index) { return !given(node, index) || number_of(node.input(index)) == 1; };
  return node.is("aten::addmm") && is_one(3) && is_one(4) ? std::optional(Form{1, 2, 0, 1}) : std::nullopt;
}

class LinearMerger {
 public:
  LinearMerger(const ir::Graph& graph, const OpTable& table)
      : graph_(graph), derived_(derived_from_constants(graph, table)), from_integers_(derived_from_quantized(graph)) {}

  /// Gathers the layers that can be merged, by their input, and moves their weights before the first of them.
  bool find_groups(Rewriter& r) {
    ir::for_each_node(graph_, [&](Node* node) {
      if (!has_constant_weights(r, *node)) return;
      std::vector<std::vector<Node*>>& groups = groups_[node->input(form_of(*node)->input)];
      const auto group = std::ranges::find_if(groups, [&](const auto& layers) { return are_alike(*layers[0], *node); });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(node);
    });
    for (auto& [input, groups] : groups_) {
      for (std::vector<Node*>& layers : groups) {
        if (layers.size() > 1) by_first_layer_[layers[0]] = std::move(layers);
      }
    }
    if (!by_first_layer_.empty()) hoist_constants(graph_);
    return !by_first_layer_.empty();
  }

  bool merge(Rewriter& r) {
    const auto entry = by_first_layer_.extract(&r.node());
    if (!entry) return false;
    const std::vector<Node*>& layers = entry.mapped();
    const Form form = *form_of(r.node());
    const auto joined = [&](std::size_t index, std::size_t axis) {
      Values operands;
      for (const Node* layer : layers) operands.push_back(layer->input(index));
      return emit_cat(r.emitter(), std::move(operands), axis);
    };
    Values inputs = r.node().inputs();
    inputs[form.weight] = joined(form.weight, form.axis);
    if (given(r.node(), form.bias)) inputs[form.bias] = joined(form.bias, 0);
    Value* all = r.emitter().like(r.node(), std::move(inputs))->output();

    const std::size_t last_axis = r.tensor(all)->sizes.size() - 1;
    Size begin = 0;
    for (const Node* layer : layers) {
      const Size end = begin + r.tensor(layer->output())->sizes[last_axis];

      r.replace(layer->output(), r.emitter().contiguous_copy(r.emitter().slice(all, last_axis, begin, end)));
      begin = end;
    }
    return true;
  }

 private:
  bool has_constant_weights(Rewriter& r, const Node& node) {
    const std::optional<Form> form = form_of(node);
    if (!form || !node.is_used() || !given(node, form->input) || derived_[node.input(form->input)->id()]) return false;
    const Value* weight = given(node, form->weight);
    const Value* bias = given(node, form->bias);
    const TensorType* result = r.tensor(node.output());
    if (!result || !r.tensor(weight) || !r.tensor(node.input(form->input)) || !derived_[weight->id()]) return false;
    // Merging packed weights would make a second copy of them, and quantized ones a copy in floats.
    const Node& source =
        *(is_any(*weight->node(), {"aten::t", "aten::transpose", "aten::permute"}) ? weight->node()->input(0) : weight)
             ->node();
    if (from_integers_[weight->id()] || source.is(kFromPanels) || r.tensor(weight)->sizes.size() != 2 ||
        !same_layout(*result, TensorType::contiguous(result->dtype, result->sizes)))
      return false;
    if (bias && !(derived_[bias->id()] && r.tensor(bias) &&
                  r.tensor(bias)->sizes == Sizes{r.tensor(weight)->sizes[form->axis]}))
      return false;
    return r.is_unchanging(node.input(form->input));
  }

  static bool are_alike(const Node& a, const Node& b) {
    const std::size_t bias = form_of(a)->bias;
    return a.kind() == b.kind() && &a.owner() == &b.owner() && !given(a, bias) == !given(b, bias);
  }

  /// To the top of their block, in their order.
  void hoist_constants(const ir::Block& block) {
    Node* first_other = nullptr;
    for (Node* node : block) {
      for (const auto& inner : node->blocks()) hoist_constants(*inner);
      if (node->outputs().empty() || !derived_[node->output()->id()]) {
        first_other = first_other ? first_other : node;
      } else if (first_other) {
        node->move_before(first_other);
      }
    }
  }

  const ir::Graph& graph_;
  std::vector<bool> derived_;
  std::vector<bool> from_integers_;
  std::unordered_map<const Value*, std::vector<std::vector<Node*>>> groups_;
  std::unordered_map<const Node*, std::vector<Node*>> by_first_layer_;
};

}  // namespace

bool merge_linears(Graph& graph, const PassOptions& options) {
  int layers = 0;
  ir::for_each_node(ir_of(graph), [&](const Node* node) { layers += form_of(*node) ? 1 : 0; });
  if (layers < 2) return false;
  Rewriter rewriter(graph, options);
  LinearMerger merger(ir_of(graph), table_of(options));
  if (!merger.find_groups(rewriter)) return false;
  const Rule rules[] = {{"*", [&](Rewriter& r) { return merger.merge(r); }}};
  rewriter.sweep(rules);
  return true;
}

}  // namespace tenfuse::passes
