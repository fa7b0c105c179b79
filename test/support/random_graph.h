#pragma once

// Seeded, valid graphs over the whole op table, in a form that is easy to cut down.

#include "ops/schema.h"
#include "support/random.h"
#include "tenfuse/graph.h"

namespace tenfuse::test {

struct RandomGraph {
  /// A number is an input that is a Python float, int or bool.
  enum class Source : std::uint8_t { input, number, weight, node };

  /// What all the nodes stand in. Where they do not run, the outputs are zeros.
  enum class Control : std::uint8_t { none, branch, loop };

  struct Variable {
    TensorType type;
    Source source = Source::node;
    Contents contents;
  };

  struct Node {
    std::string kind;
    const ops::Schema* schema = nullptr;
    /// A tensor is a placeholder whose name is its variable's position, and a number is a load of one.
    ops::Values arguments;
    std::vector<int> results;
    /// The results are the elements of one list.
    bool gives_list = false;
  };

  std::uint64_t seed = 0;
  /// The values of the symbolic sizes, each of which is a size of variable 0.
  Substitution sizes;
  std::vector<Variable> variables;
  std::vector<Node> nodes;
  std::vector<int> outputs;
  /// The sizes that the last node learns from data.
  Sizes data_sizes;
  Control control = Control::none;
  /// The variable that is the branch's condition or the loop's count.
  int controller = 0;

  ops::TensorValue operand(int variable) const;
  Shape shape_of(const Sizes& symbolic) const;
  /// The variables that the nodes read, in order and with repeats.
  std::vector<int> operands() const;
  /// The variables that the graph takes.
  std::vector<int> inputs() const;

  Graph graph() const;
  /// After its own outputs, this one returns a copy of each node's results, as they were before any later write.
  /// It has no control flow.
  Graph graph_with_every_result() const;
  /// Fresh tensors beside guard pages, with the same values every time.
  Tensor tensor_for(int variable) const;
  std::vector<Tensor> input_tensors() const;
};

/// The variables in an argument, which may be a list.
std::vector<int> variables_in(const ops::Value& argument);

/// The ops of the table that work on tensors.
const std::vector<std::string>& tensor_ops();

/// Half of the ops that are tried are `favourite`, if one is named.
RandomGraph random_graph(std::uint64_t seed, const std::string& favourite = "");

}  // namespace tenfuse::test
