#pragma once

// PyTorch's `cond`, `while_loop`, `scan` and `map`, and ONNX's like, as prim::If and prim::Loop.

#include "passes/rewrite/emitter.h"

namespace tenfuse::io {

class ControlFlow {
 public:
  /// Appends a subgraph's nodes to the graph, for these operands, and returns its results.
  using Subgraph = std::function<ir::Values(const ir::Values& operands)>;
  using Argument = std::variant<ir::Value*, Subgraph>;

  ControlFlow(ir::Graph& graph, passes::Inference& inference, Place place)
      : graph_(graph), inference_(inference), place_(std::move(place)) {}

  static bool knows(std::string_view kind);
  ir::Values add(std::string_view kind, const std::vector<Argument>& arguments);

  ir::Values add_cond(ir::Value* condition, const Subgraph& first, const Subgraph& second, const ir::Values& operands);
  /// The body gets the step and the carried values. It gives whether to go on, their next values, and rows. The results
  /// are the last values, and each kind of row in a stack of `count`.
  ir::Values add_loop(ir::Value* count, ir::Value* condition, const ir::Values& carried, const Subgraph& body);

 private:
  ir::Values add_while(const Subgraph& test, const Subgraph& body, ir::Values carried, const ir::Values& others);
  ir::Values add_scan(const Subgraph& body, ir::Values carried, const ir::Values& sequences, const ir::Values& others);

  passes::Emitter emitter() { return {inference_, graph_.result()}; }
  ir::Values elements_of(ir::Value* list);
  ir::Value* as_bool(const ir::Values& results);
  ir::Node* start_loop(ir::Value* count, ir::Value* condition, const ir::Values& carried);
  ir::Values finish_loop(ir::Node& loop, ir::Value* condition, const ir::Values& next);
  void fill(ir::Block& block, const ir::Values& outputs);

  ir::Graph& graph_;
  passes::Inference& inference_;
  Place place_;
};

}  // namespace tenfuse::io
