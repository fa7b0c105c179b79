#include "passes/analysis/outlines.h"

namespace tenfuse::passes {
namespace {

std::optional<Outline> outline_in(const ir::Type& type) {
  const ir::PartialTensor known = type.is_tensor() ? type.partial() : ir::PartialTensor();
  if (!known.dtype || !known.sizes || known.quantized) return std::nullopt;
  return Outline{*known.dtype, known.sizes->size()};
}

}  // namespace

Outlines::Outlines(const ir::Graph& graph, const OpTable& table) {
  Inference inference(graph, table);
  ir::for_each_node(graph, [&](const Node* node) {
    inference.observe(*node);
    if (node->outputs().size() != 1 || of(node->output())) return;
    if (const auto known = outline_in(inference.type(node->output()))) {
      inferred_[node->output()->id()] = *known;
      return;
    }
    if (!is_any(*node, {"aten::mm", "aten::addmm", "aten::cat", "aten::to"}) &&
        !ops::traits_of(table, node->kind()).elementwise)
      return;
    ops::Values arguments;
    for (const Value* input : node->inputs()) {
      const std::optional<ops::Value> example = example_of(input, inference);
      if (!example) return;
      arguments.push_back(*example);
    }
    try {
      const ops::Values results = ops::evaluate(table, node->kind(), arguments).results;
      if (const auto* tensor = results.at(0).as<ops::TensorValue>(); tensor != nullptr && !tensor->quantization)
        inferred_[node->output()->id()] = {tensor->dtype(), tensor->sizes().size()};
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): fixup-types reports a wrong node.
    }
  });
}

std::optional<Outline> Outlines::of(const Value* value) const {
  if (value == nullptr) return std::nullopt;
  const auto found = inferred_.find(value->id());
  return found != inferred_.end() ? found->second : outline_in(value->type());
}

/// Tensors have every size 1, which fits all others.
std::optional<ops::Value> Outlines::example_of(const Value* value, Inference& inference) const {
  const ops::Value* known = inference.known(value);
  if (const auto outline = of(value); outline && (outline->rank > 0 || known == nullptr))
    return ops::placeholder(TensorType::contiguous(outline->dtype, Sizes(outline->rank, 1)));
  if (!value->node()->is(ir::kListConstruct) || !inference.is_stable(value))
    return known != nullptr ? std::optional(*known) : std::nullopt;
  ops::Values items;
  for (const Value* item : value->node()->inputs()) {
    const std::optional<ops::Value> example = item->type().is(Kind::list) ? std::nullopt : example_of(item, inference);
    if (!example) return std::nullopt;
    items.push_back(*example);
  }
  return items;
}

}  // namespace tenfuse::passes
