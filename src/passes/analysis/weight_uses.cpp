#include "passes/analysis/weight_uses.h"

#include <utility>

namespace tenfuse::passes {
namespace {

/// The axis of this operand that becomes a GEMM's columns.
std::optional<int> column_axis_of(const ir::Use& use) {
  const Node& node = *use.user;
  const auto has_one_group = [&](std::size_t k) { return !given(node, k) || int_of(node.input(k)) == 1; };
  if (is_any(node, {"aten::mm", "aten::matmul", "aten::addmm"}))
    return use.index == (node.is("aten::addmm") ? 2 : 1) ? std::optional(1) : std::nullopt;
  const bool is_layer = node.is("aten::linear") ||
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
  return is_any(node, {"aten::t", "aten::numpy_T", "aten::mT"}) ||
         (order && order->constant() && order->constant()->as_ints() == Sizes{1, 0});
}

bool follow(const Value& value, bool is_transposed, int depth, WeightUses& uses) {
  constexpr int kMostViews = 8;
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
      if (!flips && !is_any(node, {"aten::detach", "aten::alias", "aten::slice", "aten::chunk", "aten::split",
                                   "aten::split_with_sizes", ir::kListUnpack, ir::kListConstruct}))
        return false;
      for (const Value* view : node.outputs())
        if (!follow(*view, is_transposed != flips, depth + 1, uses)) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<WeightUses> uses_of_weight(const Value& weight) {
  WeightUses uses;
  return follow(weight, false, 0, uses) ? std::optional(uses) : std::nullopt;
}

}  // namespace tenfuse::passes
