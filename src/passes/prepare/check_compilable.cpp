#include "passes/prepare/check_compilable.h"

#include <set>

#include "core/fail.h"
#include "graph/annotation.h"
#include "graph/limits.h"
#include "passes/analysis/inference.h"

namespace tenfuse::passes {
namespace {

bool is_incomplete(const Value* value) {
  return value->type().is(Kind::unknown) || (value->type().is_tensor() && !value->tensor());
}

std::optional<std::string> input_problem(const Value* input) {
  const ir::Type& type = input->type();
  if (type.tensor() || type.is(Kind::floating) || type.is(Kind::integer) || type.is(Kind::boolean)) return std::nullopt;
  const ir::PartialTensor partial = type.partial();
  if (!partial.device.empty())
    return fmt::format("input '{}' is on {}; tenfuse compiles for the CPU", input->name(), partial.device);
  if (partial.quantized && !partial.quantization) {
    return fmt::format(
        "input '{0}' is quantized, with no scale; give '{0}', '{0}.scale' and '{0}.zero_point' in --input",
        input->name());
  }
  if (is_incomplete(input)) {
    return fmt::format("input '{}' has the incomplete type {}; give an example of it in --input", input->name(),
                       type.str());
  }
  return fmt::format("input '{}': expected a tensor, a float, an int or a bool, found {}", input->name(), type.str());
}

std::string control_flow_problem(const Node& node) {
  if (node.is(ir::kIf)) {
    if (node.input(0)->constant()) return "prim::If has no lowering; fold-constants removes this one";
    return "prim::If: the condition is not known until the graph runs; torch.where chooses between tensors";
  }
  if (int_of(node.input(0)) && bool_of(node.input(1))) {
    return fmt::format("prim::Loop has no lowering, and fold-constants unrolls at most {} nodes",
                       ir::kMaxUnrolledNodes);
  }
  return "prim::Loop: the number of iterations is not known until the graph runs";
}

std::optional<std::string> node_problem(const Node& node, const OpTable& table) {
  if (node.is(ir::kConstant)) {
    const auto* missing = node.output()->constant()->as<ir::MissingTensor>();
    if (!missing) return std::nullopt;
    return fmt::format("the weight '{}' has no value; give it in --input", missing->key);
  }
  if (!node.blocks().empty()) return control_flow_problem(node);
  if (node.is(ir::kGetAttr)) {
    if (node.output()->type().is_module()) return std::nullopt;
    return fmt::format("the module's attribute '{}' has no value; give it in --input, a number as a 0-d tensor",
                       ir::weight_key(node.output()).value_or(*node.attribute("name")->as<std::string>()));
  }
  if (is_any(node, {"prim::CallMethod", "prim::CallFunction"})) {
    return node.kind() + " hides the code that it calls; print .inlined_graph instead of .graph";
  }
  if (node.is("prim::RaiseException")) {
    const ir::Constant* message = node.inputs().empty() ? nullptr : node.input(0)->constant();
    const std::string* text = message ? message->as<std::string>() : nullptr;
    return "the script raises an exception for these inputs" + (text ? ": " + *text : "");
  }
  if (table.contains(node.kind()) || constructs(node) || passes_objects(node) || changes_container(node) ||
      is_any(node, {"prim::ConstantChunk", "prim::Uninitialized", "aten::format", "aten::warn"})) {
    return std::nullopt;
  }
  return node.kind() + ": unknown op; docs/ops.md lists those that are supported";
}

class Checker {
 public:
  Checker(const ir::Graph& graph, const OpTable& table, std::vector<Error>& problems)
      : table_(table), problems_(problems), is_poisoned_(graph.value_count()) {
    for (const Error& problem : problems) reported_.emplace(problem.place().line, problem.place().column);
  }

  void check(const ir::Graph& graph) {
    for (Value* input : graph.inputs()) {
      const auto reads_attribute = [](const ir::Use& use) {
        return use.user->is(ir::kGetAttr) || use.user->is("prim::CallMethod");
      };
      // The attributes that a module lacks say more than the module itself.
      if (input->type().is_module() && std::ranges::any_of(input->uses(), reads_attribute)) continue;
      if (const auto problem = input_problem(input)) add(graph.place_of(input), *problem, {input});
    }
    for (const Node* node : graph) check(*node);
  }

 private:
  void check(const Node& node) {
    const bool is_poisoned =
        std::ranges::any_of(node.inputs(), [&](const Value* input) { return is_poisoned_[input->id()]; });
    const std::optional<std::string> problem = node_problem(node, table_);
    if (problem && !(is_poisoned && !node.blocks().empty())) {
      add(node.place(), *problem, node.outputs());
    } else if (is_poisoned || (!reported_.empty() && reported_.contains({node.place().line, node.place().column}))) {
      // Only the first cause is worth a line.
      poison(node.outputs());
    } else if (const auto open = std::ranges::find_if(node.outputs(), is_incomplete); open != node.outputs().end()) {
      add(node.place(),
          fmt::format("{}: %{} has the incomplete type {}", node.kind(), (*open)->name(), (*open)->type().str()),
          node.outputs());
    }
    if (!is_poisoned) check_blocks(node);
  }

  void check_blocks(const Node& node) {
    for (const auto& block : node.blocks()) {
      ir::for_each_node(*block, [&](const Node* inner) {
        if (!inner->blocks().empty() || inner->is("prim::RaiseException")) return;
        if (const auto problem = node_problem(*inner, table_)) add(inner->place(), *problem, {});
      });
    }
  }

  void add(const Place& place, const std::string& problem, const Values& results) {
    problems_.emplace_back(place, problem);
    poison(results);
  }

  void poison(const Values& values) {
    for (const Value* value : values) is_poisoned_[value->id()] = true;
  }

  const OpTable& table_;
  std::vector<Error>& problems_;
  std::set<std::pair<int, int>> reported_;
  /// By id: whether a value comes from something that is reported already.
  std::vector<bool> is_poisoned_;
};

}  // namespace

void require_compilable(const ir::Graph& graph, const OpTable& table, std::vector<Error> problems) {
  Checker(graph, table, problems).check(graph);
  std::ranges::stable_sort(problems, {}, [](const Error& problem) { return problem.place().line; });
  // An unrolled loop repeats its faults.
  const auto repeated =
      std::ranges::unique(problems, {}, [](const Error& problem) { return std::string_view(problem.what()); });
  problems.erase(repeated.begin(), repeated.end());
  report(problems);
}

bool check_compilable(Graph& graph, const PassOptions& options) {
  // A type that can be inferred is as good as one that is stated.
  Graph typed = graph;
  complete_input_types(ir_of(typed));
  Inference inference(ir_of(typed), table_of(options));
  std::vector<Error> problems;
  for (const Node* node : ir_of(typed)) {
    try {
      inference.infer(*node);
      for (Value* output : node->outputs()) inference.annotate(output);
    } catch (const Error& problem) {
      problems.push_back(problem);
    }
  }
  require_compilable(ir_of(typed), table_of(options), std::move(problems));
  return false;
}

}  // namespace tenfuse::passes
