// Attention, and rotary position embeddings.

#include "io/onnx/ops/attention.h"

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Array as_bias(const Array& mask, DType dtype) {
  return mask.dtype() == DType::boolean ? where(mask, mask.builder().scalar(dtype, 0), lowest(dtype))
                                        : cast(mask, dtype);
}

/// Each head once for each of the query's that share it.
Array for_each_head(const Array& x, const Array& query) { return repeat_each(x, 1, query.size(1) / x.size(1)); }

Results attention(Node& n) {
  n.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const bool is_merged = n[0].rank() == 3;
  const auto heads = [&](int k, std::string_view name) {
    const Array x = is_merged ? split_heads(n[k], n.count(name)) : n[k];
    expect_rank(x, 4, "each operand");
    return x;
  };
  Attending a{heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads")};
  Array offset = 0;
  if (n.optional(4)) {
    offset = n[4].size(2);
    a.key = concatenate({n[4], a.key}, 2);
    a.value = concatenate({n[5], a.value}, 2);
  }
  if (n.has("scale")) a.scale = n.real("scale");
  a.cap = n.real("softcap", 0);
  if (const Array mask = n.optional(3)) {
    // A short mask hides the last keys.
    const Array bias = as_bias(mask, widened(a.query).dtype());
    a.add_mask(narrow(pad_axis(bias, -1, 0, max(a.key.size(2) - bias.size(-1), 0), lowest(bias.dtype())), -1, 0,
                      a.key.size(2)));
  }
  if (const Array lengths = n.optional(6)) {
    offset = lengths - a.query.size(2);
    a.add_mask(n.builder().iota(a.key.size(2)) < along(lengths, 0, 4));
  }
  const std::int64_t ahead = n.integer("right_window_size", -1);
  a.limit_to_band(offset, n.integer("left_window_size", -1), n.flag("is_causal") ? 0 : ahead);
  const std::int64_t stage = std::clamp<std::int64_t>(n.integer("qk_matmul_output_mode", 0) - 1, 0, 2);
  return Arrays{is_merged ? merge_heads(a.result()) : a.result(), a.key, a.value,
                n.wants(3) ? cast(a.stages()[stage], a.query.dtype()) : Array()};
}

Results rotary_embedding(Node& n) {
  n.ignore({"num_heads"});
  const Array x = n[0].rank() == 3 ? split_heads(n[0], n.count("num_heads")) : n[0];
  expect_rank(x, 4, "the input");
  const Size turned = n.integer("rotary_embedding_dim", 0);
  const auto angles = [&](const Array& cache) {
    return unsqueeze(
        narrow(n.optional(3) ? take(cache, 0, n[3]) : cache, -1, 0, (turned == 0 ? x.size(3) : turned) / 2), 1);
  };
  const Array result = rotate(x, angles(n[1]), angles(n[2]), n.flag("interleaved"));
  return n[0].rank() == 3 ? merge_heads(result) : result;
}

/// A state of [depth of keys, depth of values] for each head, which decays, is corrected, and takes in each token.
Results linear_attention(Node& n) {
  n.ignore({"chunk_size"});
  const std::string_view rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Size key_heads = n.count("kv_num_heads");
  const Size heads = n.integer("v_num_heads", 0) > 0 ? n.count("v_num_heads") : key_heads;
  const auto by_time = [&](int k, const Size& own_heads, const Size& copies = 1) {
    return move_axis(repeat_each(split_heads(cast(n[k], DType::float32), own_heads), 1, copies), 2, 0);
  };
  Arrays sequences{by_time(0, n.count("q_num_heads"), heads / key_heads), by_time(1, key_heads, heads / key_heads),
                   by_time(2, heads)};
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  if (decays) sequences.push_back(call("aten::exp", by_time(4, heads)));
  if (corrects) sequences.push_back(by_time(5, n[5].size(-1)));
  const Size depth = sequences[1].size(3);
  const DType state_dtype = (n.optional(3) ? n[3] : n[0]).dtype();
  const Array first = n.optional(3)
                          ? cast(n[3], DType::float32)
                          : n.builder().full({n[0].size(0), heads, depth, sequences[2].size(3)}, 0, DType::float32);
  const auto read = [](const Array& state, const Array& x) {
    return select(matmul(unsqueeze(x, 2), for_each_head(state, x)), 2, 0);
  };
  const Arrays results = n.builder().scan({first}, sequences, [&](const Arrays& step) {
    Array state = decays ? step[0] * unsqueeze(step[4], 3) : step[0];
    const Array value = corrects ? step.back() * (step[3] - read(state, step[2])) : step[3];
    state = state + unsqueeze(step[2], 3) * unsqueeze(value, 2);
    return Arrays{state, read(state, step[1]), state};
  });
  const double stated = n.real("scale", 0);
  const Array scale = stated != 0 ? Array(stated) : call("aten::rsqrt", n.builder().scalar(DType::float32, depth));
  return Arrays{cast(merge_heads(move_axis(results[1], 0, 2) * scale), n[0].dtype()), cast(results[0], state_dtype),
                cast(transpose(results[2], 0, 1), state_dtype)};
}

}  // namespace

Array split_heads(const Array& x, const Size& heads) {
  expect_rank(x, 3, "an operand whose heads are merged");
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Array merge_heads(const Array& x) { return reshape(transpose(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

void Attending::add_mask(const Array& mask) {
  const Array more = as_bias(mask, widened(query).dtype());
  bias = bias ? bias + more : more;
}

void Attending::limit_to_band(const Array& offset, std::int64_t behind, std::int64_t ahead) {
  if (behind < 0 && ahead < 0) return;
  Builder& b = query.builder();
  const Array first = offset.like(b.scalar(DType::int64, 0));
  is_causal = behind < 0 && ahead == 0 && first.is_all(0);
  if (is_causal) return;
  const Array places = unsqueeze(b.iota(query.size(2)), 1) + (first.rank() == 0 ? first : along(first, 0, 4));
  const Array distance = b.iota(key.size(2)) - places;
  add_mask(behind < 0  ? distance <= ahead
           : ahead < 0 ? distance >= -behind
                       : (distance >= -behind) & (distance <= ahead));
}

Array Attending::result() const {
  if (cap > 0) return cast(matmul(stages()[2], widened(for_each_head(value, query))), query.dtype());
  return call("aten::scaled_dot_product_attention", query,
              {key, cast(value, query.dtype()), bias, 0.0, is_causal, scale ? Argument(*scale) : std::nullopt,
               query.size(1) != key.size(1)});
}

Arrays Attending::stages() const {
  Builder& b = query.builder();
  Array scores = matmul(widened(query), transpose(widened(for_each_head(key, query)), 2, 3));
  scores = scores * (scale ? Array(*scale) : call("aten::rsqrt", b.scalar(scores.dtype(), query.size(3))));
  if (cap > 0) scores = call("aten::tanh", scores / cap) * cap;
  Array masked = bias ? scores + bias : scores;
  if (is_causal)
    masked = where(b.iota(key.size(2)) <= unsqueeze(b.iota(query.size(2)), 1), masked, lowest(scores.dtype()));
  return {scores, masked, call("aten::_safe_softmax", masked, {-1})};
}

Array rotate(const Array& x, const Array& cos, const Array& sin, bool is_interleaved) {
  const Size& half = cos.size(-1);
  const Array a = is_interleaved ? narrow(x, -1, 0, half, 2) : narrow(x, -1, 0, half);
  const Array b = is_interleaved ? narrow(x, -1, 1, half, 2) : narrow(x, -1, half, half);
  Arrays parts{cos * a - sin * b, sin * a + cos * b};
  if (is_interleaved) parts = {reshape(stack(parts, -1), replaced(parts[0].sizes(), -1, half * 2))};
  if (x.size(-1) != half * 2) parts.push_back(narrow(x, -1, half * 2, x.size(-1) - half * 2));
  return concatenate(parts, -1);
}

void add_attention(Meanings& ops) {
  ops.add("Attention", attention);
  ops.add("RotaryEmbedding", rotary_embedding);
  ops.add("LinearAttention", linear_attention);
}

}  // namespace tenfuse::io::onnx
