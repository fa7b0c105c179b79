// batch_norm(conv(x, w, b))  =>  conv(x, w * scale, (b - mean) * scale + beta), where scale = gamma / sqrt(var + eps).
// The new weight and bias are ops on constants, which are computed once, when the graph is compiled.

#include "passes/optimize/fold_batch_norm.h"

#include "loops/panels.h"
#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {
namespace {

class BatchNormFolder {
 public:
  BatchNormFolder(const ir::Graph& graph, bool spares_large) : graph_(graph), spares_large_(spares_large) {}

  bool fold(Rewriter& r) {
    const Node& layer = *r["y"]->node();
    Value* weight = given(layer, 1);
    Value* bias = given(layer, 2);
    const TensorType* type = r.tensor(r["y"]);
    if (r["y"]->uses().size() != 1 || !type || !r.tensor(weight) || !r.is_unchanging(layer.input(0))) return false;
    if (std::ranges::any_of(std::span(r.node().outputs()).subspan(1), &Value::is_used)) return false;
    // In half precision the folded weight would lose too much.
    if (!is_float(type->dtype) || is_narrow_float(type->dtype)) return false;
    // The weight's first axis must be the result's second: no transposed convolution, and exactly one batch axis.
    const std::size_t rank = r.tensor(weight)->sizes.size();
    if (rank != type->sizes.size() || (layer.kind().ends_with("convolution") && bool_of(given(layer, 6)) != false))
      return false;

    const Node& norm = r.node();
    const bool has_flag = !norm.is("aten::_native_batch_norm_legit_no_training");
    Value* gamma = given(norm, 1);
    Value* beta = given(norm, 2);
    Value* mean = given(norm, 3);
    Value* variance = given(norm, 4);
    Value* eps = given(norm, has_flag ? 7 : 6);
    if (!mean || !variance || !number_of(eps) || (has_flag && bool_of(given(norm, 5)) != false)) return false;
    for (const Value* parameter : {weight, bias, gamma, beta, mean, variance}) {
      if (parameter && !is_constant(r, parameter, type->dtype)) return false;
    }

    Value* scale = r.op("aten::rsqrt", {r.op("aten::add", {variance, eps, 1})});
    if (gamma) scale = r.op("aten::mul", {gamma, scale});
    Value* shift = r.op("aten::mul", {bias ? r.op("aten::sub", {bias, mean, 1}) : r.op("aten::neg", {mean}), scale});
    const auto whole_shift = [&] { return beta ? r.op("aten::add", {shift, beta, 1}) : shift; };
    const Sizes sizes = r.tensor(weight)->sizes;
    const auto along_first = [&](Value* channels, std::size_t axes) {
      Sizes column(axes, 1);
      column[0] = sizes[0];
      return r.emitter().reshape(channels, column);
    };
    Values inputs = layer.inputs();
    inputs.resize(std::max<std::size_t>(inputs.size(), 3));
    if (spares_large_ && provably_le(kLargeWeightBytes, product(sizes) * size_of(type->dtype))) {
      inputs[2] = r.emitter().constant({});
      Value* scaled =
          r.op("aten::mul", {r.emitter().like(layer, std::move(inputs))->output(), along_first(scale, rank - 1)});
      return r.replace(r.op("aten::add", {scaled, along_first(whole_shift(), rank - 1), 1}));
    }
    inputs[1] = r.op("aten::mul", {weight, along_first(scale, rank)});
    inputs[2] = whole_shift();
    return r.replace(r.emitter().like(layer, std::move(inputs))->output());
  }

 private:
  bool is_constant(Rewriter& r, const Value* value, DType dtype) {
    // A second batch norm meets the weights that the first one made.
    if (std::cmp_greater_equal(value->id(), derived_.size())) derived_ = derived_from_constants(graph_, r.table());
    return derived_[value->id()] && r.tensor(value) && r.tensor(value)->dtype == dtype;
  }

  const ir::Graph& graph_;
  bool spares_large_;
  std::vector<bool> derived_;
};

bool fold_all_norms(Graph& graph, const PassOptions& options, bool spares_large) {
  static const Pattern kPattern =
      "aten::batch_norm|aten::native_batch_norm|aten::_native_batch_norm_legit_no_training("
      "y=aten::conv1d|aten::conv2d|aten::conv3d|aten::convolution|aten::_convolution|aten::linear(x))";
  BatchNormFolder folder(ir_of(graph), spares_large);
  const Rule rules[] = {{kPattern, [&](Rewriter& r) { return folder.fold(r); }}};
  return !options.exact && Rewriter(graph, options).sweep(rules);
}

}  // namespace

bool fold_batch_norm(Graph& graph, const PassOptions& options) { return fold_all_norms(graph, options, false); }
bool fold_batch_norm_sparingly(Graph& graph, const PassOptions& options) {
  return fold_all_norms(graph, options, true);
}

}  // namespace tenfuse::passes
