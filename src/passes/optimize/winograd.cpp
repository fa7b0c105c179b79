// conv2d(x, w, b, stride=1, padding)  =>  winograd(x, w, b, padding), for a constant 3x3 weight with enough channels.
//
// The choice follows from the weight's sizes alone, so a result has the same bits in any batch, and whether or not the
// image's sizes are symbolic.

#include "passes/analysis/weight_uses.h"
#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

/// The products that are saved grow with the channels' product, and the transforms with their sum.
bool pays_to_transform(const Size& outputs, const Size& inputs) {
  constexpr int kTransformCost = 24;
  return provably_lt(0, outputs) && provably_le((outputs + inputs) * kTransformCost, outputs * inputs);
}

}  // namespace

bool winograd(Graph& graph, const PassOptions& options) {
  if (options.exact) return false;
  std::vector<bool> is_constant;
  std::vector<bool> is_quantized;
  const auto rewrite = [&](Rewriter& r) {
    const Node& node = r.node();
    const TensorType* input = r.tensor(given(node, 0));
    const TensorType* weight = r.tensor(given(node, 1));
    if (!input || !weight || input->sizes.size() != 4 || weight->sizes.size() != 4 || weight->dtype != DType::float32 ||
        !r.tensor(r.result()) || column_axis_of({&r.node(), 1}) != 0)
      return false;
    const Sizes& sizes = weight->sizes;
    if (sizes[2] != 3 || sizes[3] != 3 || !pays_to_transform(sizes[0], sizes[1]) || !is_default(given(node, 3), 1) ||
        !is_default(given(node, 5), 1))
      return false;
    if (std::cmp_greater_equal(node.input(1)->id(), is_constant.size())) {
      is_constant = derived_from_constants(ir_of(graph), r.table());
      is_quantized = derived_from_quantized(ir_of(graph));
    }
    // Any other weight would be transformed at each call, and a quantized one is to stay small.
    if (!is_constant[node.input(1)->id()] || is_quantized[node.input(1)->id()]) return false;
    Value* padding = given(node, 4);
    const auto* mode = padding && padding->constant() ? padding->constant()->as<std::string>() : nullptr;
    if (!padding || mode)
      padding = r.emitter().constant(ir::Constant::of_ints(Sizes(2, mode && *mode == "same" ? 1 : 0)));
    return r.replace(r.op("tenfuse::winograd", {node.input(0), node.input(1), given(node, 2), padding}));
  };
  const Rule rules[] = {{"aten::conv2d|aten::convolution|aten::_convolution(x)", rewrite}};
  return Rewriter(graph, options).sweep(rules);
}

}  // namespace tenfuse::passes
