// The fused ops behind nn.MultiheadAttention and nn.TransformerEncoderLayer in inference, as the ops they stand for.

#include <array>

#include "ops/blocks.h"
#include "ops/families/families.h"

namespace tenfuse::ops {
namespace {

/// Where a schema has these arguments. The head count follows the width, and each bias its weight.
struct LayerPositions {
  int width;
  int in_weight;
  int out_weight;
  int mask;
  int mask_type;
};

class MultiHead {
 public:
  MultiHead(const Call& call, const LayerPositions& at, const std::array<Buffer, 3>& inputs) : call_(call), at_(at) {
    const Size width = call.size(at.width);
    const Size heads = call.size(at.width + 1);
    call.require_sizes(call.tensor(at.in_weight), {width * 3, width}, "qkv_weight");
    call.require_sizes(call.tensor(at.in_weight + 1), {width * 3}, "qkv_bias");
    for (int k = 0; k < 3; ++k) {
      expect_rank(inputs[k], 3, "each input");
      const auto third = [&](int position) { return outputs_of(call, call[position], {width * k, width}); };
      const Value projected = call.invoke("aten::linear", {inputs[k], third(at.in_weight), third(at.in_weight + 1)});
      heads_[k] = transpose(call.apply("aten::unflatten", {projected, 2, Sizes{heads, -1}}), 1, 2);
    }
    if (call.is_none(at.mask)) return;
    hidden_ = converted(call.tensor(at.mask), DType::boolean);
    const bool of_keys = !call.is_none(at.mask_type) && call.integer(at.mask_type) == 1;
    if (of_keys && hidden_.rank() == 2) hidden_ = unsqueeze(unsqueeze(hidden_, 1), 1);
  }

  Buffer result() const {
    const Value visible = hidden_.defined() ? call_.invoke("aten::logical_not", {hidden_}) : Value();
    const Buffer mixed = call_.apply("aten::scaled_dot_product_attention", {heads_[0], heads_[1], heads_[2], visible});
    const Value merged = call_.invoke("aten::flatten", {transpose(mixed, 1, 2), 2});
    return call_.apply("aten::linear", {merged, call_[at_.out_weight], call_[at_.out_weight + 1]});
  }

  Value weights(bool averaged) const {
    const Value products = call_.invoke("aten::matmul", {heads_[0], transpose(heads_[1], 2, 3)});
    Value scores = call_.invoke("aten::div", {products, call_.invoke("aten::sqrt", {heads_[0].sizes().back()})});
    if (hidden_.defined()) scores = call_.invoke("aten::masked_fill", {scores, hidden_, -kInfinity});
    const Value each = call_.invoke("aten::softmax", {scores, -1});
    return averaged ? call_.invoke("aten::mean", {each, 1, false, {}}) : each;
  }

 private:
  const Call& call_;
  LayerPositions at_;
  /// The queries, keys and values, each [batch, head, position, depth].
  std::array<Buffer, 3> heads_;
  Buffer hidden_;
};

Value multi_head_attention(Call& call) {
  const MultiHead attention(call, {3, 5, 7, 9, 12}, {call.tensor(0), call.tensor(1), call.tensor(2)});
  return Values{attention.result(), call.flag(10) ? attention.weights(call.flag(11)) : Value()};
}

Value encoder_layer(Call& call) {
  const bool norm_first = call.flag(8);
  const auto norm = [&](const Buffer& x, int weight) {
    return call.apply("aten::layer_norm", {x, Sizes{call.size(1)}, call[weight], call[weight + 1], call[9]});
  };
  const auto residual = [&](const Buffer& x, int norm_weight, const auto& block) {
    const Buffer sum = call.apply("aten::add", {block(norm_first ? norm(x, norm_weight) : x), x});
    return norm_first ? sum : norm(sum, norm_weight);
  };
  const Buffer attended = residual(
      call.tensor(0), 10, [&](const Buffer& x) { return MultiHead(call, {1, 3, 5, 18, 19}, {x, x, x}).result(); });
  return residual(attended, 12, [&](const Buffer& x) {
    const Value wide = call.invoke("aten::linear", {x, call[14], call[15]});
    return call.apply("aten::linear",
                      {call.invoke(call.flag(7) ? "aten::gelu" : "aten::relu", {wide}), call[16], call[17]});
  });
}

}  // namespace

void add_transformer(Registry& ops) {
  constexpr const char* kProjections =
      "int embed_dim, int {}, Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias";
  ops.add(message("aten::_native_multi_head_attention(Tensor query, Tensor key, Tensor value, {}, Tensor? mask=None, "
                  "bool need_weights=True, bool average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)",
                  message(kProjections, "num_head")),
          multi_head_attention);
  ops.add(message("aten::_transformer_encoder_layer_fwd(Tensor src, {}, bool use_gelu, bool norm_first, float eps, "
                  "Tensor norm_weight_1, Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, "
                  "Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, "
                  "int? mask_type=None) -> Tensor",
                  message(kProjections, "num_heads")),
          encoder_layer);
}

}  // namespace tenfuse::ops
