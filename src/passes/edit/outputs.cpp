// The passes that change what a graph returns.

#include <unordered_set>

#include "core/fail.h"
#include "graph/limits.h"
#include "passes/pipeline.h"
#include "passes/prepare/containers.h"

namespace tenfuse::passes {
namespace {

/// The tensors from which `node` computes, lists taken apart; not constants and not a module's weights.
Values tensor_sources(const Node& node) {
  Values sources;
  Values pending(node.inputs().rbegin(), node.inputs().rend());
  std::unordered_set<const Node*> entered = {&node};
  for (const auto& block : node.blocks()) {
    ir::for_each_node(*block, [&](const Node* inner) {
      for (Value* input : inner->inputs()) {
        if (&input->node()->owner() == &node.owner()) pending.insert(pending.begin(), input);
      }
    });
  }
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    const Node& producer = *value->node();
    if (producer.is(ir::kConstant) || producer.is(ir::kGetAttr)) continue;
    const bool is_container = value->type().is(Kind::list) || value->type().is(Kind::tuple) || constructs(producer);
    if (is_container && entered.insert(&producer).second && !producer.is("aten::size")) {
      pending.insert(pending.end(), producer.inputs().rbegin(), producer.inputs().rend());
    } else if (!is_container && (value->type().is_tensor() || value->type().is(Kind::unknown))) {
      sources.push_back(value);
    }
  }
  return sources;
}

bool trim_outputs(ir::Graph& graph, int steps) {
  std::unordered_set<const Value*> present;
  Values pending;
  for (Value* output : graph.outputs()) {
    if (present.insert(output).second) pending.push_back(output);
  }
  std::ranges::reverse(pending);
  Values outputs;
  for (; !pending.empty(); pending.pop_back()) {
    while (steps > 0 && !pending.empty() && pending.back()->node() != graph.param()) {
      --steps;
      Values sources = tensor_sources(*pending.back()->node());
      present.erase(pending.back());
      pending.pop_back();
      std::erase_if(sources, [&](const Value* source) { return !present.insert(source).second; });
      pending.insert(pending.end(), sources.rbegin(), sources.rend());
    }
    if (pending.empty()) break;
    outputs.push_back(pending.back());
  }
  if (outputs == graph.outputs()) return false;
  graph.result()->set_inputs(std::move(outputs));
  return true;
}

/// In a graph with writes, a value at the end is not what its producer gave. Loops and growing lists hide steps too.
bool needs_preparing(const ir::Graph& graph, const OpTable& table) {
  for (const Node* node : graph) {
    if (!node->blocks().empty() || is_in_place(*node, table) || changes_container(*node)) return true;
  }
  return false;
}

}  // namespace

bool remove_output(Graph& graph, int index, const PassOptions& options) {
  Graph result = graph;
  ir::Graph& code = ir_of(result);
  flatten_outputs(code);
  if (index < 0 || std::cmp_greater_equal(index, code.outputs().size())) {
    fail("remove-output: expected an index below {}, the number of outputs, found {}", code.outputs().size(), index);
  }
  code.result()->remove_input(index);
  dce(result, options);
  graph = std::move(result);
  return true;
}

bool list_output_to_tuple(Graph& graph) {
  ir::Graph& code = ir_of(graph);
  const OpTable& table = table_of({});
  if (code.outputs().size() != 1) return false;
  Node* list = code.outputs()[0]->node();
  if (!list->is(ir::kListConstruct) || !is_frozen(list->output(), table)) return false;
  std::vector<ir::Type> types;
  for (const Value* element : list->inputs()) types.push_back(element->type());
  Node* tuple = code.append(ir::kTupleConstruct, list->inputs());
  tuple->set_place_from(*list);
  code.result()->set_input(0, tuple->add_output(ir::Type::tuple(std::move(types)), list->output()->name()));
  if (!list->is_used()) list->destroy();
  return true;
}

bool trim(Graph& graph, int steps, const PassOptions& options) {
  if (steps < 0 || steps > ir::kMaxNodes) fail("trim: expected 0 to {} steps, found {}", ir::kMaxNodes, steps);
  bool changed = false;
  if (steps > 0 && needs_preparing(ir_of(graph), table_of(options))) {
    // One that cannot be compiled is trimmed as it is: that may be the way to find out why.
    const std::string before = graph.str({.max_elements = 0});
    changed = try_prepare(graph, options) && graph.str({.max_elements = 0}) != before;
  }
  if (steps > 0) changed |= flatten_outputs(ir_of(graph));
  changed |= trim_outputs(ir_of(graph), steps);
  if (changed) dce(graph, options);
  return dequantize_outputs(graph, options) || changed;
}

bool dequantize_outputs(Graph& graph, const PassOptions& options) {
  ir::Graph& code = ir_of(graph);
  // This also bounds the recursion below.
  const Values flat = flat_outputs(code);
  Inference inference(code, table_of(options));
  for (const Node* node : code) inference.observe(*node);
  if (std::ranges::none_of(flat, [&](const Value* output) { return inference.type(output).partial().quantized; }))
    return false;
  Emitter emitter(inference, code.result());
  const std::function<Value*(Value*)> dequantized = [&](Value* value) {
    if (const Node& producer = *value->node(); constructs(producer)) {
      Values elements = producer.inputs();
      std::ranges::transform(elements, elements.begin(), dequantized);
      if (elements == producer.inputs()) return value;
      if (!producer.is(ir::kTupleConstruct)) return emitter.apply(producer.kind(), std::move(elements), value->type());
      std::vector<ir::Type> types;
      for (const Value* element : elements) types.push_back(element->type());
      return emitter.apply(producer.kind(), std::move(elements), ir::Type::tuple(std::move(types)));
    }
    ir::PartialTensor type = inference.type(value).partial();
    if (!type.quantized) return value;
    return emitter.op("aten::dequantize", {value},
                      ir::Type::of(ir::PartialTensor{.dtype = DType::float32, .sizes = type.sizes}));
  };
  Values outputs = code.outputs();
  std::ranges::transform(outputs, outputs.begin(), dequantized);

  code.result()->set_inputs(std::move(outputs));
  dce(graph, options);
  return true;
}

}  // namespace tenfuse::passes
