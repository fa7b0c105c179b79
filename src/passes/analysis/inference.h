#pragma once

// What is known of each value before the graph runs, found by applying each op's one definition to placeholders.

#include <deque>
#include <set>

#include "ops/evaluate.h"
#include "passes/analysis/queries.h"

namespace tenfuse::passes {

class Inference {
 public:
  Inference(const ir::Graph& graph, const OpTable& table);

  const OpTable& table() const { return table_; }
  /// Whether some node of the graph changes a list or a dict.
  bool has_changing_containers() const { return has_changing_containers_; }
  /// Whether a container's elements are still those that it was made with, wherever it is used.
  bool is_stable(const Value* container);

  /// Null where too little is known. The pointer stays valid.
  const ops::Value* known(const Value* value);
  /// The value's own type, or a better one that `infer` found.
  const ir::Type& type(const Value* value);
  const TensorType* tensor(const Value* value) { return type(value).tensor(); }

  /// Nothing for an unknown op or argument. Throws `Error` at the node's place if the op refuses its arguments.
  std::optional<ops::Evaluation> evaluate(const Node& node);
  /// Evaluates `node` and remembers its results. Throws `Error` also if they contradict its annotations.
  std::optional<ops::Evaluation> infer(const Node& node);

  /// The same, but it may change the graph: it names the sizes that the node learns from data, and where the op needs a
  /// size and has an int that is known only at the call, makes one of that.
  std::optional<ops::Evaluation> infer_and_name(Node& node);
  /// An int as a size. `symbol` stands for it if it is known only at the call; by default a new one.
  Value* as_size(Value* integer, std::optional<Size> symbol = std::nullopt);
  /// For a size from data. No other symbol of the graph has it.
  std::string new_name();
  /// Infers what the node's annotations leave open. Reporting a wrong node is the job of fixup-types: here its results
  /// just stay unknown.
  void observe(const Node& node);

  /// States what a value is that no op computes, such as a block's input.
  void assume(const Value* value, const ops::Value* known);
  /// Writes what is known into the value's type. Returns whether that changed it.
  bool annotate(Value* value);

  /// Notes that `node` brings a container to `length` by adding `added` values. Throws `Error` past the limits.
  void count_list_values(const Node& node, std::int64_t length, std::int64_t added);

 private:
  struct Facts {
    std::optional<ops::Value> known;
    std::optional<ir::Type> type;
    std::optional<bool> is_frozen;
    /// Of a container: all its leaves, and how deep they lie.
    std::int64_t leaves = 1;
    int depth = 0;
  };

  Facts& facts(const Value* value);
  bool make_sizes_of_ints(Node& node);
  std::optional<ops::Value> read_off(const Value* value);
  std::optional<ops::Evaluation> construct(const Node& node);
  std::optional<ops::Evaluation> unpack(const Node& node);
  void remember(const Node& node, const Value* output, const ops::Value& result);

  const ir::Graph& graph_;
  const OpTable& table_;
  bool may_name_ = false;
  std::optional<std::set<std::string>> taken_names_;
  int next_name_ = 0;
  bool has_changing_containers_ = false;
  std::int64_t list_values_ = 0;
  std::deque<Facts> facts_;
};

/// `value` as a constant, if it holds no tensor and nothing that is known only at the call.
std::optional<ir::Constant> to_constant(const ops::Value& value);

/// Gives contiguous strides to the tensor inputs that state none, and a symbol to each int input that is used.
bool complete_input_types(ir::Graph& graph);

/// Throws one `Error` with a line for each of `problems`, unless there is none.
void report(const std::vector<Error>& problems);

}  // namespace tenfuse::passes
