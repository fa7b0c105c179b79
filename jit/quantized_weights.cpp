#include "jit/quantized_weights.h"

#include "passes/analysis/aliases.h"
#include "passes/analysis/weight_uses.h"
#include "passes/optimize/fuse_dequantize.h"

namespace tenfuse::jit {
namespace {

bool is_vector(const Sizes& sizes) { return sizes.size() == 1 || (sizes.size() == 2 && sizes[0] == 1); }

/// The results of the ops that make integer weights of constants. torchao's sums of such a weight would keep it too.
ir::Values integer_weights_in(const ir::Graph& graph, const OpTable& table) {
  const std::vector<bool> is_constant = passes::derived_from_constants(graph, table);
  const std::vector<bool> is_quantized = passes::derived_from_quantized(graph);
  ir::Values weights;
  for (const ir::Node* node : graph) {
    if (node->outputs().empty() || !is_constant[node->output()->id()]) continue;
    const bool is_sum = node->is("aten::sum") && is_quantized[node->output()->id()] &&
                        is_integer(node->output()->tensor()->dtype) && is_vector(node->output()->tensor()->sizes);
    if (is_sum || passes::is_any(*node, {passes::kToBlocks, passes::kToWords}))
      weights.insert(weights.end(), node->outputs().begin(), node->outputs().end());
  }
  return weights;
}

/// A graph with no inputs that gives them.
Graph making_weights(Graph graph, const PassOptions& options) {
  ir::Graph& code = ir_of(graph);
  const OpTable& table = passes::table_of(options);
  code.result()->set_inputs(integer_weights_in(code, table));
  for (ir::Node* node = code.result()->previous(); node != code.param();) {
    ir::Node* last = std::exchange(node, node->previous());
    if (!last->is_used()) last->destroy();
  }
  while (!code.inputs().empty()) code.param()->remove_output(code.inputs().size() - 1);
  return graph;
}

}  // namespace

void settle_quantized_weights(Model& model, const CompileOptions& options) {
  if (options.quantize == Quantize::none && (model.is_packed || !passes::comes_quantized(ir_of(model.graph)))) return;
  const PassOptions pass_options{.ops = options.pass_options.ops, .exact = model.exact};
  Graph graph = model.graph;
  optimize(graph, pass_options, options.quantize);
  const ir::Values weights = integer_weights_in(ir_of(graph), passes::table_of(pass_options));
  if (weights.empty()) return;

  if (options.progress) options.progress("quantizing weights", 0, 1);
  const CompileOptions once{.backend = Target::has_host() ? Backend::tiered : Backend::interp,
                            .threads = options.threads,
                            .pool = options.pool,
                            .caching = options.caching,
                            .pass_options = pass_options};
  const CompiledGraph maker = compile(making_weights(graph, pass_options), once);
  std::vector<Tensor> values;
  for (const ir::Value* weight : weights) {
    Shape sizes;
    for (const Size& size : weight->tensor()->sizes) sizes.push_back(size.constant());
    values.push_back(Tensor::empty(weight->tensor()->dtype, sizes));
  }
  maker.call_into({}, values);
  for (std::size_t k = 0; k < weights.size(); ++k)
    weights[k]->replace_uses_with(ir_of(graph).insert_constant(weights[k]->node(), {values[k]}));
  passes::dce(graph, pass_options);
  model.graph = std::move(graph);
  model.is_packed = false;
}

}  // namespace tenfuse::jit
