// The symbols that a graph mentions.

#include <unordered_set>

#include "core/polynomial.h"
#include "graph/ir.h"

namespace tenfuse::ir {
namespace {

class SymbolCollector {
 public:
  void add(const Size& size) {
    if (size.is_constant()) return;
    for_each_leaf(size, [&](const Size& symbol) {
      if (!symbol.is_symbol() || !seen_.insert(symbol).second) return;
      add(symbol.begin());
      add(symbol.end());
      symbols.push_back(symbol);
    });
  }

  void add(const Type& type) {
    if (const TensorType* tensor = type.tensor()) {
      for (const Size& size : tensor->sizes) add(size);
      for (const Size& stride : tensor->strides) add(stride);
    } else if (type.is_tensor()) {
      const PartialTensor partial = type.partial();
      for (const auto& size : partial.sizes.value_or(PartialSizes{})) add(size.value_or(0));
      for (const auto& stride : partial.strides.value_or(PartialSizes{})) add(stride.value_or(0));
    }
    if (type.symbol()) add(*type.symbol());
    for (const Type& element : type.elements()) add(element);
  }

  void add(const Constant& constant) {
    if (const Size* size = constant.as<Size>()) add(*size);
    if (const auto* list = constant.as<Constant::List>()) {
      for (const Constant& element : *list) add(element);
    }
  }

  Sizes symbols;

 private:
  std::unordered_set<Size, SizeHash> seen_;
};

}  // namespace

Sizes data_sizes_of(const Node& node) {
  const Constant* listed = node.attribute(kDataSizes);
  return listed != nullptr ? listed->as_ints().value_or(Sizes()) : Sizes();
}

Sizes symbols_of(const Graph& graph) {
  SymbolCollector collector;
  for (const Value* input : graph.inputs()) collector.add(input->type());
  for_each_node(graph, [&](const Node* node) {
    for (const Attribute& attribute : node->attributes()) collector.add(attribute.value);
    for (const Value* output : node->outputs()) collector.add(output->type());
  });
  return std::move(collector.symbols);
}

}  // namespace tenfuse::ir
