#include "passes/analysis/weight_uses.h"

#include <utility>

namespace tenfuse::passes {

std::optional<int> column_axis_of(const ir::Use& use) {
  const Node& node = *use.user;
  const auto has_one_group = [&](std::size_t k) { return !given(node, k) || int_of(node.input(k)) == 1; };
  if (is_any(node, {"aten::mm", "aten::matmul", "aten::addmm"}))
    return use.index == (node.is("aten::addmm") ? 2 : 1) ? std::optional(1) : std::nullopt;
  const bool is_layer = is_any(node, {"aten::linear", "aten::_weight_int8pack_mm", "tenfuse::expert_linear",
                                      "tenfuse::integer_linear", "tenfuse::integer_convolution"}) ||
                        (is_any(node, {"aten::conv1d", "aten::conv2d", "aten::conv3d"}) && has_one_group(6)) ||
                        (is_any(node, {"aten::convolution", "aten::_convolution"}) &&
                         bool_of(given(node, 6)) == false && has_one_group(8));
  const bool has_layers =
      is_any(node, {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu", "aten::lstm_cell", "aten::gru_cell",
                    "aten::rnn_tanh_cell", "aten::rnn_relu_cell", "aten::_native_multi_head_attention",
                    "aten::_transformer_encoder_layer_fwd"});
  return (is_layer && use.index == 1) || (has_layers && use.index > 1) ? std::optional(0) : std::nullopt;
}

bool transposes(const Node& node) {
  if (node.is("aten::transpose")) return wrap_index(int_of(given(node, 1)), 2) != wrap_index(int_of(given(node, 2)), 2);
  const Value* order = node.is("aten::permute") ? given(node, 1) : nullptr;
  return is_any(node, {"aten::t", "aten::numpy_T", "aten::mT"}) || ints_of(order) == Sizes{1, 0};
}

std::optional<Product> as_product(const Node& node) {
  const std::size_t first = node.is("aten::addmm") ? 1 : 0;
  const auto is_one = [&](std::size_t k) { return !given(node, k) || number_of(node.input(k)) == 1; };
  if (!given(node, first + 1) || (first == 1 && !(is_one(3) && is_one(4)))) return std::nullopt;
  return Product{node.input(first), node.input(first + 1), first == 1 ? node.input(0) : nullptr};
}

std::vector<bool> derived_from_quantized(const ir::Graph& graph) {
  std::vector<bool> derived(graph.value_count());
  ir::for_each_node(graph, [&](const Node* node) {
    const Tensor* values = node->is(ir::kConstant) ? node->output()->constant()->as<Tensor>() : nullptr;
    const bool is_source =
        node->is(kFromBlocks) || (values && is_integer(values->dtype()) && size_of(values->dtype()) == 1);
    if (is_source || std::ranges::any_of(node->inputs(), [&](const Value* input) { return derived[input->id()]; })) {
      for (const Value* output : node->outputs()) derived[output->id()] = true;
    }
  });
  return derived;
}

namespace {

/// Whether the user may be a step in decoding this operand.
bool decodes(const ir::Use& use, bool has_codes) {
  const Node& node = *use.user;
  if (node.is(kFromBlocks)) return use.index < 2;
  return has_codes && use.index == 0 &&
         is_any(node,
                {"aten::to", "aten::_to_copy", "aten::view", "aten::sub", "aten::mul", "torchao::dequantize_affine",
                 "quantized_decomposed::dequantize_per_channel", "quantized_decomposed::dequantize_per_tensor"});
}

bool follow(const Value& value, bool has_codes, bool is_transposed, int depth, WeightUses& uses) {
  constexpr int kMostViews = 12;
  if (depth >= kMostViews) return false;
  for (const ir::Use& use : value.uses()) {
    const Node& node = *use.user;
    if (const std::optional<int> axis = column_axis_of(use)) {
      const int own = is_transposed ? 1 - *axis : *axis;
      if (std::exchange(uses.column_axis, own).value_or(own) != own) return false;
    } else if (is_any(node, {"aten::embedding", "aten::sym_size", "aten::_assert_tensor_metadata"})) {
      if (use.index != 0) return false;
    } else {
      const bool flips = transposes(node);
      if (!flips && !decodes(use, has_codes) &&
          !is_any(node, {"aten::detach", "aten::alias", "aten::slice", "aten::chunk", "aten::split",
                         "aten::split_with_sizes", ir::kListUnpack, ir::kListConstruct}))
        return false;
      for (const Value* view : node.outputs())
        if (!follow(*view, has_codes, is_transposed != flips, depth + 1, uses)) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<WeightUses> uses_of_weight(const Value& weight) {
  WeightUses uses;
  const bool has_codes = weight.tensor() && size_of(weight.tensor()->dtype) == 1;
  return follow(weight, has_codes, false, 0, uses) ? std::optional(uses) : std::nullopt;
}

}  // namespace tenfuse::passes
