#include "passes/analysis/aliases.h"

namespace tenfuse::passes {
namespace {

bool has_memory(const Value* value) {
  switch (value->type().kind()) {
    case Kind::none:
    case Kind::boolean:
    case Kind::integer:
    case Kind::floating:
    case Kind::number:
    case Kind::string:
    case Kind::device: return false;
    default: return true;
  }
}

}  // namespace

Aliases::Aliases(const ir::Graph& graph, const OpTable& table) : table_(table) {
  const Node* tail = graph.result();
  const auto writes_back = [&](const Node& node) {
    return node.is("aten::copy_") && !node.is_used() && node.inputs().size() > 1 &&
           node.input(0)->node() == graph.param();
  };
  for (; writes_back(*tail->previous()); tail = tail->previous())
    group_of(tail->previous()->input(1)).is_returned = true;
  for (const Value* input : graph.inputs()) group_of(input).is_given = true;
  for (const Value* output : graph.outputs()) group_of(output).is_returned = has_memory(output);
  bool is_in_tail = false;
  ir::for_each_node(graph, [&](const Node* node) {
    is_in_tail |= node == tail;
    if (!is_in_tail) add(*node);
  });
}

Aliases::Group& Aliases::group_of(const Value* value) {
  while (std::cmp_less_equal(groups_.size(), value->id()))
    groups_.push_back({.parent = static_cast<int>(groups_.size())});
  int id = value->id();
  while (groups_[id].parent != id) id = groups_[id].parent = groups_[groups_[id].parent].parent;
  return groups_[id];
}

void Aliases::unite(const Value* a, const Value* b) {
  if (!has_memory(a) || !has_memory(b)) return;
  const int kept = group_of(b).parent;
  Group& merged = group_of(a);
  merged.parent = kept;
  groups_[kept].is_written |= merged.is_written;
  groups_[kept].is_returned |= merged.is_returned;
  groups_[kept].is_given |= merged.is_given;
}

void Aliases::unite_all(const Node& node) {
  const Value* first = nullptr;
  for (const Values* values : {&node.inputs(), &node.outputs()}) {
    for (const Value* value : *values) {
      if (!first && has_memory(value)) first = value;
      if (first) unite(value, first);
    }
  }
}

void Aliases::add_control_flow(const Node& node) {
  for (std::size_t i = 0; i < node.outputs().size(); ++i) {
    if (node.is(ir::kIf)) {
      for (const auto& block : node.blocks()) unite(node.output(i), block->outputs()[i]);
    } else {
      const ir::Block& body = *node.blocks()[0];
      for (const Value* carried : {node.input(i + 2), body.inputs()[i + 1], body.outputs()[i + 1]})
        unite(node.output(i), carried);
    }
  }
}

void Aliases::add(const Node& node) {
  if (node.is(ir::kConstant)) {
    if (has_memory(node.output())) group_of(node.output()).is_given = true;
  } else if (!node.blocks().empty()) {
    add_control_flow(node);
  } else if (constructs(node) || passes_objects(node) || node.is("aten::_grad_sum_to_size")) {
    unite_all(node);
  } else if (is_in_place(node, table_)) {
    for (const Value* output : node.outputs()) unite(output, node.input(0));
    group_of(node.input(0)).is_written = true;
  } else if (const ops::Traits traits = ops::traits_of(table_, node.kind());
             traits.view || node.is("prim::ConstantChunk")) {
    for (const Value* output : node.outputs()) {
      if (!node.inputs().empty()) unite(output, node.input(0));
    }
  } else if (!traits.assertion && !node.attribute(ir::kDataSizes) && !is_pure(node, table_)) {
    unite_all(node);
    for (const Values* values : {&node.inputs(), &node.outputs()}) {
      for (const Value* value : *values) group_of(value).is_written |= has_memory(value);
    }
  }
}

bool Aliases::may_share(const Value* fresh, const Value* existing) {
  const Group from = group_of(fresh);
  const Group to = group_of(existing);
  return !from.is_written && !to.is_written && !(from.is_returned && (to.is_returned || to.is_given));
}

std::vector<bool> derived_from_constants(const ir::Graph& graph, const OpTable& table) {
  Aliases aliases(graph, table);
  std::vector<bool> derived(graph.value_count());
  const auto is_derived = [&](const Value* input) { return derived[input->id()]; };
  const auto is_fixed = [&](const Value* value) {
    const Size* size = value->constant() ? value->constant()->as<Size>() : nullptr;
    return (!size || size->is_constant()) && !aliases.is_written(value) &&
           (!value->tensor() || std::ranges::all_of(value->tensor()->sizes, &Size::is_constant));
  };
  ir::for_each_node(graph, [&](const Node* node) {
    if (!std::ranges::all_of(node->inputs(), is_derived) || !node->blocks().empty() || !is_pure(*node, table)) return;
    const bool are_fixed = std::ranges::all_of(node->outputs(), is_fixed);
    for (const Value* output : node->outputs()) derived[output->id()] = are_fixed;
  });
  return derived;
}

}  // namespace tenfuse::passes
