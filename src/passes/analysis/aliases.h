#pragma once

// Which values may share memory. The standard pipeline works on pure graphs, and needs this only to keep outputs
// fresh; a pass that is run alone may also meet writes.

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

class Aliases {
 public:
  Aliases(const ir::Graph& graph, const OpTable& table);

  /// Takes in a node that was made after the analysis.
  void add(const Node& node);
  void unite(const Value* a, const Value* b);

  /// Whether an op may change the value's memory while the graph runs. The final copies to inputs do not count.
  bool is_written(const Value* value) { return group_of(value).is_written; }
  /// Whether the caller sees the value's memory afterwards.
  bool is_returned(const Value* value) { return group_of(value).is_returned; }
  /// Whether `existing`, which holds the same values, can stand for `fresh`: no write would show, and no output would
  /// come to alias an input or another output.
  bool may_share(const Value* fresh, const Value* existing);

 private:
  struct Group {
    int parent = 0;
    bool is_written = false;
    bool is_returned = false;
    /// An input, or a constant: memory that outlives the call.
    bool is_given = false;
  };

  Group& group_of(const Value* value);
  void unite_all(const Node& node);
  void add_control_flow(const Node& node);

  const OpTable& table_;
  /// A union-find forest, by id.
  std::vector<Group> groups_;
};

/// For each value, by id, whether it is computed from constants alone, none of which is written.
std::vector<bool> derived_from_constants(const ir::Graph& graph, const OpTable& table);

}  // namespace tenfuse::passes
