#include "passes/prepare/check_compilable.h"

#include <set>

#include "core/fail.h"
#include "graph/annotation.h"
#include "graph/limits.h"
#include "passes/analysis/inference.h"
#include "passes/pipeline.h"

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
        "input '{0}' is quantized, with no scale; give '{0}', '{0}.scale' and '{0}.zero_point' among the examples",
        input->name());
  }
  if (is_incomplete(input)) {
    return fmt::format("input '{}' has the incomplete type {}; give it among the examples", input->name(), type.str());
  }
  return fmt::format("input '{}': expected a tensor, a float, an int or a bool, found {}", input->name(), type.str());
}

std::optional<std::string> node_problem(const Node& node, const OpTable& table) {
  if (node.is(ir::kConstant)) {
    const auto* missing = node.output()->constant()->as<ir::MissingTensor>();
    if (!missing) return std::nullopt;
    return fmt::format("the weight '{}' has no value; give it among the examples", missing->key);
  }
  if (!node.blocks().empty()) return std::nullopt;
  if (node.is(ir::kGetAttr)) {
    if (node.output()->type().is_module()) return std::nullopt;
    return fmt::format("the module's attribute '{}' has no value; give it among the examples, a number as a 0-d tensor",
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
    const auto is_bad = [&](const Value* value) { return is_poisoned_[value->id()]; };
    bool is_poisoned = std::ranges::any_of(node.inputs(), is_bad);
    for (const auto& block : node.blocks()) {
      if (is_poisoned || is_reported(node)) poison(block->inputs());
      for (const Node* inner : *block) check(*inner);
      is_poisoned |= std::ranges::any_of(block->outputs(), is_bad);
    }
    if (const std::optional<std::string> problem = node_problem(node, table_)) {
      add(node.place(), *problem, node.outputs());
    } else if (is_poisoned || is_reported(node)) {
      // Only the first cause is worth a line.
      poison(node.outputs());
    } else if (const auto open = std::ranges::find_if(node.outputs(), is_incomplete); open != node.outputs().end()) {
      add(node.place(),
          fmt::format("{}: %{} has the incomplete type {}", node.kind(), (*open)->name(), (*open)->type().str()),
          node.outputs());
    }
  }

  bool is_reported(const Node& node) const {
    return !reported_.empty() && reported_.contains({node.place().line, node.place().column});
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
  Graph prepared = graph;
  prepare(prepared, {.ops = options.ops, .examples = options.examples});
  ops::program_of(ir_of(prepared), table_of(options));
  return false;
}

bool is_compilable(Graph graph, const PassOptions& options) try {
  check_compilable(graph, options);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace tenfuse::passes
