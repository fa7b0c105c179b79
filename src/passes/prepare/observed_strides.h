#pragma once

// A call copies an input whose strides are not the compiled ones. That changes nothing, unless the graph can tell: it
// reads strides, or a write shows through a `reshape` or `contiguous` that is a view with some strides and a copy with
// others. Such an input must come with its own strides.

#include <unordered_map>
#include <unordered_set>

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

inline constexpr std::string_view kRequireStrides = "tenfuse::require_strides";

/// Adds that assertion, unless the input has it or has no strides.
void require_strides(ir::Graph& graph, Value* input);

class ObservedStrides {
 public:
  /// The strides of `value` matter, and so do those of every input that it is computed from.
  void observe(const Value* value);

  /// The rest is told of the nodes in their order. `result` is a view or a copy of `operand`, as the strides have it.
  void note_view_or_copy(const Value* result, const Value* operand);
  void note_view(const Value* result, const Value* operand);
  void note_write(const Value* target);
  void note_read(const Value* value);

  /// Returns whether the graph changed.
  bool add_requirements(ir::Graph& graph) const;

 private:
  /// Values that share memory whatever the strides. Those that may share it with other strides are a family.
  struct Segment {
    const Value* family = nullptr;
    std::size_t writes_seen = 0;
  };

  const Value* head_of(const Value* value) const;
  Segment& segment_of(const Value* value);

  std::unordered_set<int> observed_;
  std::unordered_map<const Value*, const Value*> heads_;
  /// By head.
  std::unordered_map<const Value*, Segment> segments_;
  /// By family: the head of each segment that was written.
  std::unordered_map<const Value*, std::vector<const Value*>> writes_;
};

}  // namespace tenfuse::passes
