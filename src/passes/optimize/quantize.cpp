// y = linear(x, w)  =>  y = linear(x, from_blocks(to_blocks(w)))
//
// A layer that is given such a weight quantizes its input and multiplies integers. Which layers get one follows from
// their weights' sizes alone, so a row's result is the same in any batch and on any machine.

#include <unordered_map>
#include <unordered_set>

#include "ops/blocks.h"
#include "passes/analysis/weight_uses.h"
#include "passes/pipeline.h"
#include "passes/rewrite/rewriter.h"

namespace tenfuse {
namespace passes {
namespace {

bool pays_to_multiply(double outputs, double depth, double padded_depth) {
  // A smaller product is over before its input is quantized.
  constexpr double kFewestWeights = 16 * 1024;
  // In the time of a float product, on AVX2: an integer product, and quantizing one input.
  constexpr double kProductCost = 0.5;
  constexpr double kInputCost = 36;
  return outputs * depth >= kFewestWeights && padded_depth * (outputs * kProductCost + kInputCost) < outputs * depth;
}

/// Decoding a short row takes longer than copying it, unless the table is too large for any cache.
bool pays_to_look_up(double rows, double depth, double padded_depth) {
  constexpr double kShortRow = 256;
  constexpr double kFewestWeights = 256 * 1024;
  constexpr double kUncachedWeights = 16 * 1024 * 1024;
  return rows * depth >= (depth < kShortRow ? kUncachedWeights : kFewestWeights) && padded_depth < 2 * depth;
}

/// The keys of the matrices that a weight is made of.
std::string name_of_weight(const Value* weight) {
  std::vector<std::string> keys;
  std::vector<const Value*> stack{weight};
  for (std::unordered_set<const Value*> seen; !stack.empty();) {
    const Value* value = stack.back();
    stack.pop_back();
    const Node& node = *value->node();
    if (!seen.insert(value).second || (value->tensor() && value->tensor()->sizes.size() < 2)) continue;
    if (const ir::Constant* key = node.attribute("key"); key && key->as<std::string>())
      keys.push_back(*key->as<std::string>());
    stack.insert(stack.end(), node.inputs().rbegin(), node.inputs().rend());
  }
  std::string name;
  for (const std::string& key : keys) name += (name.empty() ? "" : "+") + key;
  return name.empty() ? weight->name() : name;
}

class Quantizer {
 public:
  Quantizer(const ir::Graph& graph, const OpTable& table, int bits)
      : derived_(derived_from_constants(graph, table)), is_quantized_(derived_from_quantized(graph)), bits_(bits) {}

  /// A weight on the right of a matrix product becomes that of a linear layer.
  bool quantize_product(Rewriter& r) {
    const std::optional<Product> found = as_product(r.node());
    if (!found) return false;
    const auto [left, right, bias] = *found;
    if (!is_float_weight(r, right) || r.tensor(right)->sizes.size() != 2 || is_constant(r.result())) return false;
    const Sizes sizes = r.tensor(right)->sizes;
    if (!pays(sizes[1], sizes[0], false)) return false;
    Value* weight = transposes(*right->node()) ? right->node()->input(0) : r.op("aten::t", {right});
    Value* result = r.op("aten::linear", {left, in_blocks(r, weight), bias});
    r.result()->replace_uses_with(result);
    return true;
  }

  bool quantize_layer(Rewriter& r) {
    Node& node = r.node();
    if (node.outputs().empty() || is_constant(node.output())) return false;
    bool changed = false;
    for (int k = 0; k < std::ssize(node.inputs()); ++k) {
      const bool is_lookup = node.is("aten::embedding") && k == 0;
      if (!is_lookup && (column_axis_of({&node, k}) != 0 || pads(node))) continue;
      const Value* operand = node.input(k);
      const bool is_list = operand->node()->is(ir::kListConstruct);
      Values weights = is_list ? operand->node()->inputs() : Values{node.input(k)};
      bool has_new = false;
      for (Value*& weight : weights) {
        if (!is_float_weight(r, weight)) continue;
        const Sizes sizes = r.tensor(weight)->sizes;
        if (product(sizes) != sizes[0] * sizes[1] || !pays(sizes[0], sizes[1], is_lookup)) continue;
        weight = in_blocks(r, weight);
        has_new = true;
      }
      if (has_new) node.set_input(k, is_list ? r.emitter().tensor_list(std::move(weights)) : weights[0]);
      changed |= has_new;
    }
    return changed;
  }

 private:
  bool is_constant(const Value* value) const {
    return std::cmp_less(value->id(), derived_.size()) && derived_[value->id()];
  }

  bool is_float_weight(Rewriter& r, const Value* value) const {
    const TensorType* type = r.tensor(value);
    return type && is_constant(value) && !is_quantized_[value->id()] && type->sizes.size() >= 2 &&
           is_float(type->dtype) && type->dtype != DType::float64;
  }

  static bool pads(const Node& node) {
    const Value* padding = node.kind().find("conv") != std::string::npos ? given(node, 4) : nullptr;
    const bool is_mode = padding && padding->constant() && padding->constant()->as<std::string>();
    return !is_mode && !is_default(padding, 0);
  }

  bool pays(const Size& outputs, const Size& depth, bool is_lookup) const {
    const Size padded = ceil_div(depth, ops::block_size_of(bits_)) * ops::block_size_of(bits_);
    return (is_lookup ? pays_to_look_up : pays_to_multiply)(estimate(outputs), estimate(depth), estimate(padded));
  }

  /// Once for each weight, so that a table which is also a layer's weight stays one.
  Value* in_blocks(Rewriter& r, Value* weight) {
    Value*& result = results_[weight->id()];
    if (result != nullptr) return result;
    const TensorType type = *r.tensor(weight);
    // Another block may use it too.
    Emitter emitter =
        &weight->node()->owner() == &r.node().owner() ? r.emitter() : Emitter(r.inference(), weight->node()->next());
    const Values parts =
        emitter.op_with_results(kToBlocks, {emitter.reshape(weight, {type.sizes[0], type.sizes[1]}), bits_}, 3);
    return result = emitter.op(kFromBlocks, {parts[0], parts[1], parts[2], bits_, type.sizes, type.dtype,
                                             ir::Constant{name_of_weight(weight)}});
  }

  std::vector<bool> derived_;
  std::vector<bool> is_quantized_;
  int bits_;
  std::unordered_map<int, Value*> results_;
};

}  // namespace

bool quantize(Graph& graph, Quantize format, const PassOptions& options) {
  if (format == Quantize::none) return false;
  const bool prepared = prepare(graph, options);
  Quantizer quantizer(ir_of(graph), table_of(options), format == Quantize::int8 ? 8 : 4);
  const Rule rules[] = {
      {"aten::mm|aten::matmul|aten::addmm(x)", [&](Rewriter& r) { return quantizer.quantize_product(r); }},
      {"*", [&](Rewriter& r) { return quantizer.quantize_layer(r); }}};
  return Rewriter(graph, options).sweep(rules) || prepared;
}

}  // namespace passes

std::vector<QuantizedWeight> quantized_weights_of(const Graph& graph) {
  std::vector<QuantizedWeight> weights;
  ir::for_each_node(ir_of(graph), [&](const ir::Node* node) {
    const ir::Value* name = node->is(passes::kFromBlocks) ? passes::given(*node, 6) : nullptr;
    if (!name || !name->constant() || !name->constant()->as<std::string>() || node->outputs().size() != 1 ||
        !node->output()->tensor())
      return;
    QuantizedWeight& weight = weights.emplace_back(
        QuantizedWeight{*name->constant()->as<std::string>(), passes::int_of(node->input(3)) == 8 ? "int8" : "int4"});
    for (const Size& size : node->output()->tensor()->sizes) weight.sizes.push_back(size.as_constant().value_or(0));
  });
  return weights;
}

}  // namespace tenfuse
