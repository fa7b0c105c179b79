#include "loops/online_softmax.h"
#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// Arguments 0 to 2 are the query, the key and the value; the others are where the schema has them.
struct Options {
  int mask;
  int scale;
  double dropout = 0;
  bool causal = false;
  bool grouped_heads = false;
  /// See `Attention`.
  std::optional<double> fill;
  bool gives_zeros = true;
};

class Attending {
 public:
  Attending(const Call& call, const Options& options)
      : call_(call), options_(options), query_(call.tensor(0)), key_(call.tensor(1)), value_(call.tensor(2)) {
    expect(options.dropout == 0, "dropout is not supported; call .eval() on the model first");
    expect_float(query_);
    for (const Buffer& x : {query_, key_, value_}) {
      expect_same_dtype(query_, x);
      expect(x.rank() >= (options.grouped_heads ? 3 : 2), "an operand of sizes {} has too few dimensions", x.sizes());
      batch_ = broadcast(call, batch_, batch_of(x));
    }
    call.require_equal(query_.sizes().back(), key_.sizes().back(), "the query {} and the key {} differ in depth",
                       query_.sizes(), key_.sizes());
    call.require_equal(length_of(key_), length_of(value_), "the key {} and the value {} differ in length", key_.sizes(),
                       value_.sizes());
    if (call.is_none(options.mask)) return;
    mask_ = call.tensor(options.mask);
    expect(mask_.dtype() == DType::boolean || is_float(mask_.dtype()),
           "the mask must be bool or floating-point, not {}", mask_.dtype());
    require_broadcasts(call, mask_, joined(batch_, {length_of(query_), length_of(key_)}));
  }

  /// The result, and the logarithm of each query's sum of weights, for the backward op.
  Values results() const {
    const Sizes s = axes_for(joined(batch_, {length_of(query_), length_of(key_)}));
    const Sizes b = part(s, 0, static_cast<int>(batch_.size()));
    const Size& row = s[b.size()];
    const Sizes d = inner_axes_for({query_.sizes().back()});
    const Buffer products =
        contracted("scores", contraction(s, d, read(query_, b, row, d[0]), read(key_, b, s.back(), d[0])));
    Expr score = products.at(s) * scale();
    if (mask_.defined()) score = score + bias(s);
    if (options_.causal) score = cases(s.back(), {row + 1}, {score, lowest(dtype())});
    const Exponentials weights(pointwise("masked", s, score), {static_cast<int>(s.size()) - 1},
                               Exponentials::Unshifted::all_minus_infinity);

    const Sizes i = axes_for(joined(batch_, {length_of(query_), value_.sizes().back()}));
    const Size key = Size::symbol("key", 0, length_of(key_));
    const Size depth = Size::symbol("depth", 0, query_.sizes().back());
    Attention attention{
        key, depth, read(query_, b, row, depth), read(key_, b, key, depth), read(value_, b, key, i.back()), scale()};
    attention.causal = options_.causal;
    attention.gives_zeros = options_.gives_zeros;
    if (mask_.defined()) {
      attention.bias = bias(joined(b, {row, key}));
      attention.fill = options_.fill;
      // One block could save next to nothing.
      if (!provably_le(length_of(key_), kKeyBlock))
        attention.visible = ne(element(visible_blocks(), joined(b, {row / kCausalStep, key / kKeyBlock})), 0);
    }
    const Buffer result = define("attention", dtype(), {i, attention}, result_strides(i));

    const Buffer log_sum =
        map("logsumexp", [](const Expr& x) { return select(eq(x, -kInfinity), 0, x); }, weights.log_sum());
    return {converted(result, query_.dtype()), reshape(log_sum, joined(batch_, {length_of(query_)}))};
  }

 private:
  static const Size& length_of(const Buffer& x) { return x.sizes()[x.rank() - 2]; }
  static const Size& heads_of(const Buffer& x) { return x.sizes()[x.rank() - 3]; }
  DType dtype() const { return math_dtype(query_.dtype()); }

  /// The query's heads that share each head of `x`.
  Size group_of(const Buffer& x) const {
    if (!options_.grouped_heads || heads_of(x) == heads_of(query_)) return 1;
    constexpr const char* kFault = "the heads of {} do not divide those of the query {}";
    call_.require_le(1, heads_of(x), kFault, x.sizes(), query_.sizes());
    Size group = heads_of(query_) / heads_of(x);
    call_.require_equal(group * heads_of(x), heads_of(query_), kFault, x.sizes(), query_.sizes());
    return group;
  }

  Sizes batch_of(const Buffer& x) const {
    Sizes batch = part(x.sizes(), 0, x.rank() - 2);
    if (options_.grouped_heads) batch.back() = batch.back() * group_of(x);
    return batch;
  }

  Expr read(const Buffer& x, Sizes batch, const Size& position, const Size& channel) const {
    if (options_.grouped_heads) batch.back() = batch.back() / group_of(x);
    return widen(element(x, joined(std::move(batch), {position, channel})));
  }

  Expr scale() const {
    if (!call_.is_none(options_.scale)) return call_.number(options_.scale, dtype());
    return cast(dtype(), 1 / sqrt(cast(DType::float64, max(query_.sizes().back(), 1))));
  }

  Expr bias(const Sizes& indices) const {
    const Expr given = element(mask_, indices);
    return given.dtype() == DType::boolean ? select(given, 0, lowest(dtype())) : cast(dtype(), given);
  }

  /// For each `kCausalStep` queries and each block of keys, whether any of their scores can count. It has the mask's
  /// sizes otherwise, so that heads share it, and so do the layers.
  Buffer visible_blocks() const {
    // No score makes up for a bias this far below another of its row, as a dtype's least value is.
    constexpr double kHopeless = -1e30;
    Sizes sizes = mask_.sizes();
    while (sizes.size() < 2) sizes = inserted(sizes, 0, 1);
    const int rows = static_cast<int>(sizes.size()) - 2;
    const Sizes p = axes_for(replaced(sizes, rows + 1, ceil_div(length_of(key_), kKeyBlock)));
    const Size first_key = p.back() * kKeyBlock;
    const Sizes keys = inner_axes_for({min(length_of(key_) - first_key, kKeyBlock)});
    const Reduction highest{keys, bias(replaced(p, rows + 1, first_key + keys[0])), Reducer::maximum(dtype()),
                            ReductionOrder::lanes};
    const Buffer peaks = define("bias_peaks", dtype(), {p, highest});
    Expr is_hidden = eq(peaks.at(p), -kInfinity);
    if (mask_.dtype() != DType::boolean && !options_.causal)
      is_hidden =
          is_hidden | (peaks.at(p) - element(reduced_keeping(peaks, {rows + 1}, Combine::maximum), p) < kHopeless);
    const Buffer is_seen = pointwise("seen", p, cast(DType::int32, ~is_hidden));
    const Sizes g = axes_for(replaced(is_seen.sizes(), rows, ceil_div(sizes[rows], kCausalStep)));
    const Sizes queries = inner_axes_for({min(sizes[rows] - g[rows] * kCausalStep, kCausalStep)});
    const Expr term = is_seen.at(replaced(g, rows, g[rows] * kCausalStep + queries[0]));
    return sequential("visible", g, queries, term, Combine::maximum);
  }

  /// Eager's fused kernel lays the result out like the query, and its plain one contiguously.
  Sizes result_strides(const Sizes& axes) const {
    bool fused = axes.size() == 4 && value_.sizes().back() == query_.sizes().back();
    for (const Buffer& x : {query_, key_, value_}) fused = fused && batch_of(x) == batch_ && is_one(x.strides().back());
    return fused ? strides_like(query_) : Sizes();
  }

  const Call& call_;
  Options options_;
  Buffer query_;
  Buffer key_;
  Buffer value_;
  Buffer mask_;
  Sizes batch_;
};

}  // namespace

void add_attention(Registry& ops) {
  // What fuse-attention makes of a softmax between two products.
  ops.add(
      "tenfuse::attention(Tensor query, Tensor key, Tensor value, Tensor? bias, float scale, float? fill, bool "
      "gives_zeros) -> Tensor",
      [](Call& call) {
        const auto fill = call.is_none(5) ? std::nullopt : std::optional(call.real(5));
        return Attending(call, {.mask = 3, .scale = 4, .fill = fill, .gives_zeros = call.flag(6)}).results()[0];
      });
  ops.add(
      "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
      "float dropout_p=0., bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
      [](Call& call) {
        return Attending(call, {.mask = 3,
                                .scale = 6,
                                .dropout = call.real(4),
                                .causal = call.flag(5),
                                .grouped_heads = call.flag(7)})
            .results()[0];
      });
  ops.add(
      "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float dropout_p=0., "
      "bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor, Tensor)",
      [](Call& call) -> Value {
        for (const int k : {0, 1, 2}) expect_rank(call.tensor(k), 4, "each operand");
        Values results =
            Attending(call,
                      {.mask = 5, .scale = 6, .dropout = call.real(3), .causal = call.flag(4), .grouped_heads = true})
                .results();
        // The backward kernel reads the sums with the heads innermost.
        const Buffer sums = results[1].as<TensorValue>()->buffer;
        results[1] = restrided(sums, dense_strides(sums.sizes(), {0, 2, 1}));
        return results;
      });
}

}  // namespace tenfuse::ops
