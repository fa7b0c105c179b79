// _grouped_mm(x, transpose(w), offsets)   =>   expert_linear(x, w as [experts * outputs, inputs], offsets)

#include "passes/optimize/stack_experts.h"

#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

/// `weights` are [experts, inputs, outputs], or with the last two exchanged.
Tensor stacked(const Tensor& weights, bool is_transposed) {
  Shape sizes = weights.sizes();
  Shape strides = weights.strides();
  if (!is_transposed) {
    std::swap(sizes[1], sizes[2]);
    std::swap(strides[1], strides[2]);
  }
  const Tensor rows = Tensor(weights.data(), weights.dtype(), sizes, strides, weights.storage()).contiguous();
  return {rows.data(), rows.dtype(), {sizes[0] * sizes[1], sizes[2]}, {}, rows.storage()};
}

bool exchanges_last_axes(const Node& node) {
  if (node.is("aten::permute")) return ints_of(given(node, 1)) == Sizes{0, 2, 1};
  const auto axis = [&](std::size_t k) { return wrap_index(int_of(given(node, k)), 3).value_or(0); };
  return node.is("aten::mT") || (node.is("aten::transpose") && axis(1) + axis(2) == 3);
}

bool is_grouped(const Node& node) { return is_any(node, {"aten::_grouped_mm", "transformers::grouped_mm_fallback"}); }

}  // namespace

bool stack_experts(Graph& graph, const PassOptions& options) {
  bool has_experts = false;
  ir::for_each_node(ir_of(graph), [&](const Node* node) { has_experts |= is_grouped(*node); });
  if (!has_experts) return false;
  const auto rewrite = [](Rewriter& r) {
    const Node& node = r.node();
    if (!is_grouped(node) || !given(node, 1) || !given(node, 2) || given(node, 3) || given(node, 4)) return false;
    const TensorType* rows = r.tensor(node.input(0));
    const TensorType* offsets = r.tensor(node.input(2));
    const bool is_transposed = exchanges_last_axes(*node.input(1)->node());
    const Value* source = is_transposed ? node.input(1)->node()->input(0) : node.input(1);
    const Tensor* weights = source->constant() ? source->constant()->as<Tensor>() : nullptr;
    if (!weights || weights->sizes().size() != 3 || weights->numel() == 0 || !r.is_unchanging(source) || !rows ||
        rows->sizes.size() != 2 || !offsets || offsets->sizes != Sizes{weights->sizes()[0]} || !r.tensor(r.result()))
      return false;
    Value* matrix = r.emitter().constant({stacked(*weights, is_transposed)});
    if (const ir::Constant* key = source->node()->attribute("key"); key && key->as<std::string>())
      matrix->node()->set_attribute("key", {*key->as<std::string>() + ".stacked"});
    return r.forward(r.op("tenfuse::expert_linear", {node.input(0), matrix, node.input(2)}));
  };
  const Rule rules[] = {{"*", rewrite}};
  return Rewriter(graph, options).sweep(rules);
}

}  // namespace tenfuse::passes
