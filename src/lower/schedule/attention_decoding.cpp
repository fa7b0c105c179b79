// Attention for one query, which streams through its cache. The keys lie along the vector, and then the channels. The
// heads of a group share each load.
//
//   y[h] = softmax(q[h] @ k[h / 4].T) @ v[h / 4]    =>    for each 4 heads:  for each block of keys:
//                                                           vector for key:  for d:  for h:  scores += q * k
//                                                           vector for c:  for key:  for h:  sums += scores * v

#include <cmath>

#include "loops/transform.h"
#include "lower/schedule/attention_task.h"
#include "tenfuse/math.h"

namespace tenfuse {
namespace {

class DecodingEmitter : public AttentionTask {
 public:
  DecodingEmitter(Scheduler& scheduler, const Member& member, Nest bound, const AttentionChoice& choice)
      : AttentionTask(scheduler, member, std::move(bound), choice) {}

 private:
  /// Whole vectors of keys reach past a block's ends, on any target by less than this.
  static constexpr int kMargin = 64;
  static constexpr int kScoreRows = kMargin + (kKeyBlock + kLineSteps - 1) / kLineSteps * kLineSteps + kMargin;

  Expr score(const Size& key, const Size& lane) const { return scores_(kMargin + key, lane); }
  Stmt set_score(const Size& key, const Size& lane, const Expr& value) const {
    return make_store(scores_, {kMargin + key, lane}, value);
  }

  Stmt over_keys(const Stmt& body) const { return vectorize({key_, body}, width_, 1, false); }

  Stmt over_sums(const ElementStep& step) const override {
    const Size row = Size::symbol("row", 0, sums_.sizes()[0]);
    return make_for(lane_, vectorize({row, step(row, lane_)}, width_, choice_.copied_vectors, false));
  }

  /// For each head, the sum of `shared * own` over `loop`, and then what `keep` makes of it.
  Stmt sum_for_heads(const std::function<Stmt(const Stmt&)>& loop, const Expr& shared,
                     const std::function<Expr(int lane)>& own, const std::function<Stmt(int lane, const Expr&)>& keep) {
    std::vector<Buffer> sums;
    std::vector<Stmt> starts;
    std::vector<Stmt> steps;
    std::vector<Stmt> ends;
    for (int lane = 0; lane < lanes_; ++lane) {
      const Buffer& sum = sums.emplace_back(arguments_.local("sum", dtype_, {}));
      starts.push_back(make_store(sum, {}, 0));
      steps.push_back(make_store(sum, {}, fma(shared, own(lane), sum())));
      ends.push_back(keep(lane, sum()));
    }
    Stmt all = make_block({make_block(starts), loop(make_block(steps)), make_block(ends)});
    for (const Buffer& sum : sums) all = make_allocate(sum, all);
    return all;
  }

  /// Hints for the row at `key` of the keys or the values, from `column` on.
  Stmt fetch(const Expr& operand, const Size& along, const Size& key, const Size& column) const {
    const Expr load = without_cast(operand);
    if (load->op != Op::load || has_opaque(load->indices[0])) return make_block({});
    const Size& index = load->indices[0];
    const std::optional<Size> row = stride_of(index, attention_.key_axis);
    if (!row || stride_of(index, along) != Size(1)) return make_block({});
    const Size origin = substitute(index, {{attention_.key_axis, 0}, {along, 0}});
    return make_stmt({Prefetch{load->buffer, origin + *row * key + column, true}});
  }

  /// The values of `count` keys from `first` arrive while those keys are scored: a share in each step along the depth.
  Stmt fetch_values(const Size& first, int count, const Size& step) const {
    constexpr std::int64_t kMostHints = 32;
    const auto channels = channel_axis_.end().as_constant();
    const auto steps = step.end().as_constant();
    if (!channels || !steps || *steps == 0 || part_.is_symbol()) return make_block({});
    const Expr& value = attention_.value;
    const int line = kLineBytes / size_of(without_cast(value).dtype());
    const std::int64_t row_lines = (*channels + line - 1) / line;
    const std::int64_t rows = (count + *steps - 1) / *steps;
    std::vector<Stmt> hints;
    for (std::int64_t k = 0; k < std::min(rows * row_lines, kMostHints); ++k)
      hints.push_back(fetch(value, channel_axis_, first + step * count / *steps + k / row_lines, k % row_lines * line));
    return make_block(std::move(hints));
  }

  /// The products with `key`, which counts from the block's first. `hints` are for each few steps along the depth.
  Stmt multiply_key(const Size& key, const std::function<Stmt(const Size& step)>& hints) {
    const Size& depth = order_.depth;
    const auto over_depth = [&](const Stmt& step) {
      const Split quads = split({depth, step}, kTransposeBlock, Tail::loop, LoopKind::unrolled);
      return rewrite_loops(quads.stmt, quads.outer.name(), [&](const For& loop) {
        return make_for(loop.var, make_block({hints(loop.var), loop.body}));
      });
    };
    const Substitution place{{attention_.key_axis, order_.first_key + key},
                             {attention_.depth_axis, order_.run * kDepthRun + depth}};
    return sum_for_heads(
        over_depth, substitute(attention_.key, place), [&](int lane) { return queries_(depth, lane); },
        [&](int lane, const Expr& sum) { return set_score(key, lane, has_runs_ ? score(key, lane) + sum : sum); });
  }

  Stmt clear_scores() override { return make_for(lane_, over_keys(set_score(key_, lane_, kEmptySum))); }

  Stmt score_run() override {
    // A masked vector of keys would be gathered. So whole ones reach into the next block, or at the end move inward.
    const int count = width_ * choice_.score_vectors;
    const Size& keys = attention_.key_axis.end();
    Stmt plain = vectorize({key_, multiply_key(key_, [](const Size&) { return make_block({}); })}, width_,
                           has_runs_ || keys.is_constant() ? choice_.score_vectors : 1, !has_runs_);
    if (has_runs_ || provably_lt(keys, count)) return plain;
    const Size chunk = Size::symbol("chunk", 0, ceil_div(key_.end(), count));
    const Size first = min(chunk * count, keys - count - order_.first_key);
    const Size key = Size::symbol("key", 0, count);
    const Stmt products = multiply_key(
        first + key, [&](const Size& step) { return fetch_values(order_.first_key + first, count, step); });
    Stmt whole = make_for(chunk, make_for(key, products, LoopKind::vector, count));
    if (provably_le(count, keys)) return whole;
    return make_block({make_if(Expr(keys) < count, plain), make_if(Expr(keys) >= count, whole)});
  }

  Stmt online_softmax() override {
    const Expr bias = attention_.bias.defined() ? in_lane(order_.at(attention_.bias), lane_) : Expr();
    const Stmt scale = set_score(key_, lane_, order_.score(attention_, score(key_, lane_), bias, block_));
    // The order of a maximum shows only in a zero's sign, which the exponential drops.
    const LaneReduction peak{{{key_}, score(key_, lane_), Reducer::maximum(dtype_), ReductionOrder::lanes},
                             arguments_.local("lanes", dtype_, {}).name(),
                             [&](const Expr& x) { return make_store(highest_, {lane_}, max(x, running_max_(lane_))); }};
    const Stmt weigh = set_score(key_, lane_, exp(score(key_, lane_) - shift_(lane_)));
    const Stmt add_up = sum_for_heads([&](const Stmt& step) { return make_for(key_, step); }, cast(dtype_, 1),
                                      [&](int lane) { return score(key_, lane); },
                                      [&](int lane, const Expr& sum) { return make_store(weights_, {lane}, sum); });
    return make_block({make_for(lane_, reduce_in_lanes({peak}, LoopKind::vector, scale)), rescale(),
                       make_for(lane_, over_keys(weigh)), add_up, carry_weights()});
  }

  Stmt accumulate_values() override {
    const Stmt next_keys =
        provably_le(attention_.key_axis.end(), kKeyBlock)
            ? make_block({})
            : fetch(attention_.key, attention_.depth_axis, order_.first_key + kKeyBlock + key_, channel_);
    const Stmt column = sum_for_heads(
        [&](const Stmt& step) { return make_for(key_, make_block({next_keys, step})); }, value_at(channel_),
        [&](int lane) { return score(key_, lane); },
        [&](int lane, const Expr& sum) { return make_store(sums_, {channel_, lane}, carried(channel_, lane, sum)); });
    return vectorize({channel_, column}, width_, choice_.channel_vectors, false);
  }

  int width_ = scheduler_.target().lanes();
  Buffer scores_ = local_rows("scores", kScoreRows);
};

}  // namespace

Scheduled schedule_decoding(Scheduler& scheduler, const Member& member, Nest bound, const AttentionChoice& choice) {
  return DecodingEmitter(scheduler, member, std::move(bound), choice).run();
}

}  // namespace tenfuse
