#include <unordered_set>

#include "core/hash.h"
#include "passes/analysis/aliases.h"

namespace tenfuse::passes {
namespace {

struct NodeHash {
  std::size_t operator()(const Node* node) const {
    std::uint64_t hash = mix(node->inputs().size(), node->kind());
    for (const Value* input : node->inputs()) hash = mix(hash, input->id());
    for (const ir::Attribute& attribute : node->attributes()) hash = mix(hash, attribute.value.hash());
    return hash;
  }
};

struct SameComputation {
  bool operator()(const Node* a, const Node* b) const {
    const auto same_attribute = [](const ir::Attribute& x, const ir::Attribute& y) {
      return x.name == y.name && x.value == y.value;
    };
    // An annotation decides how a traced number is read.
    const auto same_type = [](const Value* x, const Value* y) { return x->type() == y->type(); };
    return a->kind() == b->kind() && a->inputs() == b->inputs() &&
           std::ranges::equal(a->outputs(), b->outputs(), same_type) &&
           std::ranges::equal(a->attributes(), b->attributes(), same_attribute);
  }
};

class Eliminator {
 public:
  Eliminator(const ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table) {}

  bool sweep(const ir::Block& block) {
    bool changed = false;
    std::vector<Node*> added;
    for (Node* node : block) {
      for (const auto& inner : node->blocks()) changed |= sweep(*inner);
      if (!node->blocks().empty() || node->outputs().empty()) continue;
      const auto [earlier, is_new] = available_.insert(node);
      if (is_new) {
        if (block.parent()) added.push_back(node);
      } else if (may_merge(*node, **earlier)) {
        merge(*node, **earlier);
        changed = true;
      }
    }
    for (Node* node : added) available_.erase(node);
    return changed;
  }

 private:
  bool may_merge(const Node& later, const Node& earlier) {
    const ir::Constant* constant = later.output()->constant();
    if (constant && !later.output()->type().is_tensor() && !constant->as<ir::Constant::List>()) return true;
    if (!is_pure(later, table_)) return false;
    if (!aliases_) aliases_.emplace(graph_, table_);
    return std::ranges::none_of(later.inputs(), [&](const Value* input) { return aliases_->is_written(input); }) &&
           std::ranges::all_of(later.outputs(), [&](const Value* output) {
             return aliases_->may_share(output, earlier.output(output->index()));
           });
  }

  void merge(Node& later, const Node& earlier) {
    for (Value* output : later.outputs()) {
      if (aliases_) aliases_->unite(output, earlier.output(output->index()));
      output->replace_uses_with(earlier.output(output->index()));
    }
    later.destroy();
  }

  const ir::Graph& graph_;
  const OpTable& table_;
  std::optional<Aliases> aliases_;
  std::unordered_set<Node*, NodeHash, SameComputation> available_;
};

}  // namespace

bool cse(Graph& graph, const PassOptions& options) {
  if (!Eliminator(ir_of(graph), table_of(options)).sweep(ir_of(graph))) return false;
  dce(graph, options);
  return true;
}

}  // namespace tenfuse::passes
