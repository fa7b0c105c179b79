#include "passes/analysis/queries.h"

namespace tenfuse::passes {
namespace {

/// Drops the results of a prim::If that nothing uses, and the values that a prim::Loop carries for nothing.
bool drop_unused_results(Node& node) {
  // Its results give their values to symbols, which any later node may mention.
  if (node.attribute(ir::kDataSizes)) return false;
  bool changed = false;
  for (std::size_t i = node.outputs().size(); i-- > 0;) {
    if (node.output(i)->is_used()) continue;
    if (node.is(ir::kIf)) {
      for (const auto& block : node.blocks()) block->result()->remove_input(i);
    } else {
      const ir::Block& body = *node.blocks()[0];
      if (body.inputs()[i + 1]->is_used()) continue;
      body.result()->remove_input(i + 1);
      body.param()->remove_output(i + 1);
      node.remove_input(i + 2);
    }
    node.remove_output(i);
    changed = true;
  }
  return changed;
}

bool sweep(const ir::Block& block, const OpTable& table) {
  bool changed = false;
  for (Node* node = block.result()->previous(); node != block.param();) {
    Node* previous = node->previous();
    if (!node->is_used() && is_pure(*node, table)) {
      node->destroy();
      changed = true;
    } else if (!node->blocks().empty()) {
      changed |= drop_unused_results(*node);
      for (const auto& inner : node->blocks()) changed |= sweep(*inner, table);
      // The sweep may have freed a carried value.
      changed |= drop_unused_results(*node);
    }
    node = previous;
  }
  return changed;
}

}  // namespace

bool dce(Graph& graph, const PassOptions& options) {
  const ir::Graph& code = ir_of(graph);
  const OpTable& table = table_of(options);
  if (!sweep(code, table)) return false;
  // One sweep is enough, except that a loop gives up its carried values one by one.
  bool has_loop = false;
  ir::for_each_node(code, [&](const Node* node) { has_loop |= node->is(ir::kLoop); });
  while (has_loop) has_loop = sweep(code, table);
  return true;
}

}  // namespace tenfuse::passes
