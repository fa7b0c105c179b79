#pragma once

// Python's lists, tuples, dicts and strings, followed through a graph in the order in which it runs.

#include <unordered_map>

#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {

class Containers {
 public:
  explicit Containers(Inference& inference) : inference_(inference) {}

  /// If `node` is an op on a container whose elements are known, gives its results to their users and returns true.
  /// The node is then destroyed, or left to `finish`. Throws `Error` for an index out of range.
  bool fold(Node& node);

  /// Gives `node`, which only reads its inputs, a copy of each container as it stands now. Returns whether any changed.
  bool snapshot_inputs(Node& node);

  /// From here on, containers may change in ways that we do not see.
  void lose_track() { has_lost_track_ = inference_.has_changing_containers(); }

  /// Removes the changes that were followed, if nothing can tell any more.
  void finish();

 private:
  /// For a dict, keys and values take turns. Null if they are not known.
  Values* elements_of(Value* container);
  std::optional<Values> read(Node& node, const Values& elements);
  std::optional<Values> change(Node& node, Values& elements);
  std::optional<Values> apply_to_dict(Node& node, Values& entries);
  Value* snapshot(Value* value, Emitter& emitter, int depth);

  Inference& inference_;
  /// By the container's id.
  std::unordered_map<int, Values> elements_;
  std::vector<Node*> followed_changes_;
  int snapshot_size_ = 0;
  bool has_lost_track_ = false;
};

/// The text that `aten::format` or a sum of strings makes of constants. Scripts build their error messages so.
std::optional<std::string> folded_text(const Node& node);

/// The graph's outputs, with the elements of constructed tuples, lists and dicts in their place, and without the Nones.
Values flat_outputs(const ir::Graph& graph);
bool flatten_outputs(ir::Graph& graph);

}  // namespace tenfuse::passes
