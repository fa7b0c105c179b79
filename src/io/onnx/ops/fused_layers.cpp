// The ops that ONNX Runtime's optimisers put into BERTs and language models.

#include "io/onnx/ops/attention.h"
#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

constexpr double kUsualEpsilon = 1e-12F;

Array plus(const Array& x, const Array& more) { return more ? x + more : x; }

Results skip_normalization(Node& n, bool centres) {
  const Array total = plus(n[0] + n[1], n.optional(centres ? 4 : 3));
  const Array bias = centres ? n.optional(3) : Array();
  return Arrays{normalize(total, -1, n[2], bias, n.real("epsilon", kUsualEpsilon), centres), {}, {}, total};
}

Results embed_layer_normalization(Node& n, bool is_quantized) {
  n.ignore({"mask_index_type"});
  Builder& b = n.builder();
  // Inputs 2 to 6 are the tables and the norm's parameters. Their scales begin at 8, and their zero points at 13.
  const auto real = [&](int k, const Array& x) {
    return is_quantized ? (cast(x, DType::float32) - cast(n[k + 11], DType::float32)) * n[k + 6] : x;
  };
  const auto rows = [&](int k, const Array& indices) { return real(k, take(n[k], 0, indices)); };
  Array total = rows(2, n[0]) + rows(3, !is_quantized && n.optional(8) ? n[8] : b.iota(n[0].size(1)));
  if (n.optional(1)) total = total + rows(4, n[1]);
  const Array lengths =
      n.optional(7) ? sum(cast(equal(n[7], 1), DType::int32), {1}) : b.full({n[0].size(0)}, 0, DType::int32);
  return Arrays{normalize(total, -1, real(5, n[5]), real(6, n[6]), n.real("epsilon", kUsualEpsilon), true), lengths,
                total};
}

Results fused_matmul(Node& n) {
  const auto oriented = [&](int k, std::string_view batch, std::string_view matrix) {
    const Array x = n.flag(batch) ? move_axis(n[k], 0, -2) : n[k];
    return n.flag(matrix) && x.rank() > 1 ? transpose(x, -1, -2) : x;
  };
  const Array product = matmul(oriented(0, "transBatchA", "transA"), oriented(1, "transBatchB", "transB"));
  return n.real("alpha", 1) == 1 ? product : product * n.real("alpha");
}

/// The mask is each sequence's length, or else nonzero for each key that may be seen.
Array attend_with_padding(Node& n, Attending a, const Array& mask, const Array& bias) {
  const Size& keys = a.key.size(2);
  if (const double scale = n.real("scale", 0); scale != 0) a.scale = scale;
  const double filter = n.real("mask_filter_value", -10000);
  if (mask) {
    if (mask.rank() == 1)
      n.builder().require_equal(mask.size(0), a.query.size(0), "expected one length for each sequence");
    const Array is_seen = mask.rank() == 1   ? n.builder().iota(keys) < along(cast(mask, DType::int64), 0, 4)
                          : mask.rank() == 2 ? unsqueeze(unsqueeze(mask > 0, 1), 1)
                                             : unsqueeze(mask > 0, 1);
    a.add_mask(where(is_seen, 0, Array(filter).like(widened(a.query))));
  }
  if (bias) a.add_mask(bias);
  if (n.flag("unidirectional")) a.limit_to_band(keys - a.query.size(2), -1, 0);
  return merge_heads(a.result());
}

/// `all` has the queries, the keys and the values side by side, and `past` has the keys before the values.
Results packed_attention(Node& n, const Array& all, const Array& mask, const Array& past, const Array& bias) {
  if (n.flag("do_rotary") || n.flag("past_present_share_buffer"))
    fail("do_rotary and past_present_share_buffer are not supported");
  const Shape stated = n.integers("qkv_hidden_sizes");
  const Sizes widths = stated.size() == 3 ? to_sizes(stated) : Sizes(3, all.size(-1) / 3);
  const auto part = [&](const Size& start, const Size& width) {
    return split_heads(narrow(all, -1, start, width), n.count("num_heads"));
  };
  Attending a{part(0, widths[0]), part(widths[0], widths[1]), part(widths[0] + widths[1], widths[2])};
  if (past) {
    a.key = concatenate({select(past, 0, 0), a.key}, 2);
    a.value = concatenate({select(past, 0, 1), a.value}, 2);
  }
  return Arrays{attend_with_padding(n, a, mask, bias), n.wants(1) ? stack({a.key, a.value}, 0) : Array()};
}

Results multi_head_attention(Node& n) {
  const Array bias = n.optional(3);
  Size start = 0;
  const auto part = [&](int k) {
    // Keys and values that come with their heads split have their bias already.
    if (k > 0 && n[k].rank() == 4) return n[k];
    const Size& width = n[k].size(-1);
    return split_heads(bias ? n[k] + narrow(bias, 0, std::exchange(start, start + width), width) : n[k],
                       n.count("num_heads"));
  };
  Attending a{part(0), part(1), part(2)};
  if (n.optional(6)) {
    a.key = concatenate({n[6], a.key}, 2);
    a.value = concatenate({n[7], a.value}, 2);
  }
  return Arrays{attend_with_padding(n, a, n.optional(4), n.optional(5)), a.key, a.value};
}

/// `positions` is [batch, position]; or one number, the first.
Array rotate_heads(const Array& x, Array positions, const Array& cos, const Array& sin, bool is_interleaved) {
  if (positions.rank() < 2) positions = reshape(positions, {1, 1}) + x.builder().iota(x.size(2));
  return rotate(x, unsqueeze(take(cos, 0, positions), 1), unsqueeze(take(sin, 0, positions), 1), is_interleaved);
}

Results rotary_embedding_at(Node& n) {
  if (n.real("scale", 1) != 1 || n.flag("is_packed_batching")) fail("scale and is_packed_batching are not supported");
  // The caches tell how many channels turn.
  n.ignore({"rotary_embedding_dim"});
  const std::int64_t heads = n.integer("num_heads", 0);
  const Array x = n[0].rank() == 4 ? n[0] : split_heads(n[0], heads > 0 ? heads : n[0].size(-1) / (n[2].size(-1) * 2));
  const Array result = rotate_heads(x, n[1], n[2], n[3], n.flag("interleaved"));
  return n[0].rank() == 4 ? result : merge_heads(result);
}

/// Each sequence of the batch has its own length, and its new keys go after its old ones.
Results group_query_attention(Node& n) {
  if (n.integer("smooth_softmax", -1) > 0 || n.flag("qk_output"))
    fail("smooth_softmax and qk_output are not supported");
  Builder& b = n.builder();
  const Size heads = n.count("num_heads");
  const Size key_heads = n.count("kv_num_heads");
  Attending a;
  if (n.optional(1)) {
    a = {split_heads(n[0], heads), split_heads(n[1], key_heads), split_heads(n[2], key_heads)};
  } else {
    const Array all = split_heads(n[0], heads + key_heads * 2);
    a = {narrow(all, 1, 0, heads), narrow(all, 1, heads, key_heads), narrow(all, 1, heads + key_heads, key_heads)};
  }
  const Size count = a.query.size(2);
  // A first prompt may be padded, and so be longer than its sequence.
  const Array past = maximum(flatten(cast(n[5], DType::int64)) + (1 - count), 0);
  const Array places = unsqueeze(past, 1) + b.iota(count);
  const bool is_interleaved = n.flag("rotary_interleaved");
  const Arrays turning{n.optional(7), n.optional(8), n.optional(9)};
  if (n.flag("do_rotary")) {
    for (Array* x : {&a.query, &a.key})
      *x = rotate_heads(*x, turning[2] ? turning[2] : places, n[7], n[8], is_interleaved);
  }
  const Size total = b.size_in(n[6], 0);
  const auto after = [&](const Array& old, const Array& fresh) {
    const Array room = old ? pad_axis(old, 2, 0, max(total - old.size(2), 0), 0)
                           : b.full(replaced(fresh.sizes(), 2, total), 0, fresh.dtype());
    return call("aten::scatter", room, {2, expand(unsqueeze(unsqueeze(places, 1), 3), fresh.sizes()), fresh});
  };
  a.key = after(n.optional(3), a.key);
  a.value = after(n.optional(4), a.value);
  if (const double scale = n.real("scale", 0); scale != 0) a.scale = scale;
  a.cap = n.real("softcap", 0);
  if (const Array bias = n.optional(10)) a.add_mask(pad_axis(bias, -1, 0, a.key.size(2) - bias.size(-1), 0));
  const std::int64_t window = n.integer("local_window_size", -1);
  a.limit_to_band(past, window > 0 ? window - 1 : -1, 0);
  return Arrays{merge_heads(a.result()), a.key, a.value};
}

}  // namespace

void add_fused_layers(Meanings& ops) {
  ops.add("com.microsoft.Gelu", [](Node& n) { return call("aten::gelu", n[0]); });
  ops.add("com.microsoft.BiasGelu", [](Node& n) { return call("aten::gelu", n[0] + n[1]); });
  ops.add("com.microsoft.FastGelu", [](Node& n) { return call("aten::gelu", plus(n[0], n.optional(1)), {"tanh"}); });
  ops.add("com.microsoft.QuickGelu", [](Node& n) { return swish(n[0], n.real("alpha", 1.702F)); });
  ops.add("com.microsoft.SkipLayerNormalization", [](Node& n) { return skip_normalization(n, true); });
  ops.add("com.microsoft.SkipSimplifiedLayerNormalization", [](Node& n) { return skip_normalization(n, false); });
  ops.add("com.microsoft.EmbedLayerNormalization", [](Node& n) { return embed_layer_normalization(n, false); });
  ops.add("com.microsoft.QEmbedLayerNormalization", [](Node& n) { return embed_layer_normalization(n, true); });
  ops.add("com.microsoft.FusedMatMul", fused_matmul);
  ops.add("com.microsoft.Attention", [](Node& n) {
    return packed_attention(n, plus(matmul(n[0], n[1]), n.optional(2)), n.optional(3), n.optional(4), n.optional(5));
  });
  ops.add("com.microsoft.QAttention", [](Node& n) {
    const Array all = scaled_matmul(n[0], n[1], n.optional(6), n.optional(7), widened(n[3]) * widened(n[4]));
    return packed_attention(n, cast(all, n[2].dtype()) + n[2], n.optional(5), n.optional(8), {});
  });
  ops.add("com.microsoft.MultiHeadAttention", multi_head_attention);
  ops.add("com.microsoft.GroupQueryAttention", group_query_attention);
  ops.add("com.microsoft.RotaryEmbedding", rotary_embedding_at);
}

}  // namespace tenfuse::io::onnx
