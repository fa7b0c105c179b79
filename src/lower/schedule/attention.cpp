// Flash attention: blocks of keys and an online softmax, so that no matrix of scores is ever whole.
//
//   y = softmax(q @ k.T) @ v    =>    parallel for each task's queries:  for each block of keys:
//                                       scores = q @ k.T;  decay = exp(running_max - new_max)
//                                       sums = sums * decay + exp(scores - new_max) @ v

#include "lower/schedule/attention.h"

#include <algorithm>
#include <limits>

#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "loops/transform.h"
#include "lower/schedule/attention_choice.h"
#include "lower/schedule/gemm.h"
#include "tenfuse/math.h"

namespace tenfuse {
namespace {

constexpr std::int64_t kMaxHeadBytes = 2048;
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

const Size& query_axis(const Sizes& axes) { return axes[axes.size() - 2]; }

AttentionChoice choice_for(const Nest& nest, const Target& target) {
  const Sizes& sizes = nest.buffer.sizes();
  const Attention& attention = *nest.definition.as<Attention>();
  return choose_attention({query_axis(sizes), attention.key_axis.end(), attention.depth_axis.end(), sizes.back(),
                           product(Sizes(sizes.begin(), sizes.end() - 2)), nest.buffer.dtype()},
                          target);
}

/// With many queries, they lie along the vector: keys and values are then broadcast from wherever they lie, and the
/// softmax needs no operation across lanes.
class AttentionEmitter {
 public:
  AttentionEmitter(Scheduler& scheduler, const Member& member) : scheduler_(scheduler), member_(member) {}

  Scheduled run() {
    const Size first_query = block_ * lanes_;
    Size limit = attention_.key_axis.end();
    if (attention_.causal) limit = min(limit, (first_query / kCausalStep + 1) * kCausalStep);
    // As in a contraction, keys make a block, blocks a group, and groups the result.
    const Size blocks = ceil_div(limit, kKeyBlock);
    const Size group = Size::symbol("group", 0, ceil_div(blocks, kSumBlock));
    const bool has_groups = !provably_le(blocks, kSumBlock);
    const Size first_block = has_groups ? group * kSumBlock : 0;
    const Size keys = Size::symbol("keys", 0, min(blocks - first_block, kSumBlock));
    first_key_ = (first_block + keys) * kKeyBlock;
    key_ = Size::symbol("key", 0, min(limit - first_key_, kKeyBlock));

    const Size depth = attention_.depth_axis.end();
    queries_ = local("queries", {depth, lanes_});
    // Room for whole vectors of keys, on any target, spares them their masks.
    constexpr int kKeyPadding = 64;
    scores_ = local("scores", {kKeyBlock + (lanes_ == 1 ? kKeyPadding : 0), lanes_});
    sums_ = local("sums", {ceil_div(channel_.end(), choice_.channel_rows) * choice_.channel_rows, lanes_});
    running_max_ = local("peak", {lanes_});
    running_sum_ = local("total", {lanes_});
    decay_ = local("decay", {lanes_});

    const Stmt attend = make_block(
        {clear(sums_, running_sum_), make_for(keys, make_block({score(), online_softmax(), accumulate_values()}))});
    Stmt task = start();
    task = make_block({task, has_groups ? add_groups(group, attend) : attend});
    task = make_block({task, finish()});
    for (const Buffer& buffer : locals_) task = make_allocate(buffer, task);
    Sizes vars(bound_.definition.axes.begin(), bound_.definition.axes.end() - 2);
    vars.push_back(block_);
    return {make_parallel(vars, task), choice_.work};
  }

 private:
  Buffer local(std::string_view name, Sizes sizes) {
    return locals_.emplace_back(arguments_.local(name, dtype_, std::move(sizes)));
  }

  /// A statement for every lane, those past the last query included.
  Stmt all_lanes(const std::function<Stmt(const Size&)>& body) const {
    const Size lane = Size::symbol("lane", 0, lanes_);
    return make_for(lane, body(lane), LoopKind::vector, lanes_);
  }

  Expr at_query(const Expr& expr, const Size& lane) const {
    return substitute(expr, {{query_, block_ * lanes_ + lane}});
  }

  Stmt start() {
    const Size& depth = attention_.depth_axis;
    std::vector<Stmt> steps;
    if (lane_.end() != lanes_) {
      steps.push_back(
          make_for(depth, all_lanes([&](const Size& lane) { return make_store(queries_, {depth, lane}, 0); })));
    }
    steps.push_back(scheduler_.loops_for(
        {{depth, lane_}, make_store(queries_, {depth, lane_}, at_query(attention_.query, lane_))}));
    steps.push_back(all_lanes([&](const Size& lane) { return make_store(running_max_, {lane}, kMinusInfinity); }));
    return make_block(std::move(steps));
  }

  /// `body(row, lane)` for each element of `sums_`.
  Stmt over_sums(const std::function<Stmt(const Size&, const Size&)>& body) const {
    const Size row = Size::symbol("row", 0, sums_.sizes()[0]);
    if (lanes_ == 1) return vectorize({row, body(row, 0)}, scheduler_.target().lanes(), choice_.copied_vectors, false);
    return make_for(row, all_lanes([&](const Size& lane) { return body(row, lane); }));
  }

  Stmt clear(const Buffer& sums, const Buffer& total) const {
    return make_block({over_sums([&](const Size& row, const Size& lane) { return make_store(sums, {row, lane}, 0); }),
                       all_lanes([&](const Size& lane) { return make_store(total, {lane}, 0); })});
  }

  /// While a query has seen only -inf, its weights are zeros and not NaN.
  static Expr shift_for(const Expr& peak) { return select(eq(peak, kMinusInfinity), 0, peak); }

  /// Runs `attend` for each group and adds up what it leaves. From here on, `sums_` and `running_sum_` are those of
  /// all.
  Stmt add_groups(const Size& group, const Stmt& attend) {
    const Buffer sums = local("all_sums", sums_.sizes());
    const Buffer total = local("all_total", {lanes_});
    const Buffer earlier_peak = local("earlier_peak", {lanes_});
    const Stmt remember =
        all_lanes([&](const Size& lane) { return make_store(earlier_peak, {lane}, running_max_(lane)); });
    const Stmt add_total = all_lanes([&](const Size& lane) {
      return make_block({make_store(decay_, {lane}, exp(earlier_peak(lane) - shift_for(running_max_(lane)))),
                         make_store(total, {lane}, fma(total(lane), decay_(lane), running_sum_(lane)))});
    });
    const Stmt add_sums = over_sums([&](const Size& row, const Size& lane) {
      return make_store(sums, {row, lane}, fma(sums(row, lane), decay_(lane), sums_(row, lane)));
    });
    sums_ = sums;
    running_sum_ = total;
    return make_block({clear(sums, total), make_for(group, make_block({remember, attend, add_total, add_sums}))});
  }

  /// A tile that starts from zero and takes a product for each `inner`. What `keep` makes of it goes to `result`.
  Stmt multiply(const Buffer& result, const Size& first_row, int rows, const Size& inner,
                const std::function<Expr(const Size& row)>& broadcast, const Buffer& vectors,
                const std::function<Expr(const Size& row, const Size& lane, const Expr& sum)>& keep) {
    const Buffer tile = arguments_.tile("tile", dtype_, {rows, lanes_});
    const auto over = [&](const std::function<Stmt(const Size&, const Size&)>& step) {
      return over_tile(rows, lanes_, lanes_, step);
    };
    const Stmt start = over([&](const Size& row, const Size& lane) { return make_store(tile, {row, lane}, 0); });
    const Stmt step = over([&](const Size& row, const Size& lane) {
      return make_store(tile, {row, lane}, fma(broadcast(first_row + row), vectors(inner, lane), tile(row, lane)));
    });
    const Stmt end = over([&](const Size& row, const Size& lane) {
      return make_store(result, {first_row + row, lane}, keep(first_row + row, lane, tile(row, lane)));
    });
    return make_allocate(tile, make_block({start, make_for(inner, step), end}));
  }

  Stmt score() {
    const Size& depth = attention_.depth_axis;
    const auto key_at = [&](const Size& key) { return substitute(attention_.key, {{attention_.key_axis, key}}); };
    if (lanes_ > 1) {
      const Size tile = Size::symbol("tile", 0, ceil_div(key_.end(), choice_.key_rows));
      const auto key = [&](const Size& row) { return key_at(min(first_key_ + row, attention_.key_axis.end() - 1)); };
      const auto as_is = [&](const Size&, const Size&, const Expr& sum) { return sum; };
      return make_for(tile, multiply(scores_, tile * choice_.key_rows, choice_.key_rows, depth, key, queries_, as_is));
    }
    const Buffer sum = arguments_.local("sum", dtype_, {});
    const Stmt step = make_store(sum, {}, fma(key_at(first_key_ + key_), queries_(depth, 0), sum()));
    const Stmt dot = make_allocate(
        sum,
        make_block({make_store(sum, {}, 0), split({depth, step}, kTransposeBlock, Tail::loop, LoopKind::unrolled).stmt,
                    make_store(scores_, {key_, 0}, sum())}));
    return vectorize({key_, dot}, scheduler_.target().lanes(), choice_.score_vectors, true);
  }

  /// `body(lane)` for each key of the block and each of the first `count` lanes, with the vector along the longer.
  Stmt over_scores(const Size& count, const std::function<Stmt(const Size&)>& body) {
    if (lanes_ == 1) return vectorize({key_, body(0)}, scheduler_.target().lanes(), 1, false);
    const Size lane = Size::symbol("lane", 0, count);
    return make_for(key_, make_for(lane, body(lane), LoopKind::vector, lanes_));
  }

  /// The online softmax: turns the block's scores into weights, relative to the running maximum.
  Stmt online_softmax() {
    const Buffer highest = local("highest", {lanes_});
    const Buffer shift = local("shift", {lanes_});
    const Buffer weights = local("weights", {lanes_});
    const auto scale = [&](const Size& lane) {
      Expr value = scores_(key_, lane) * attention_.scale;
      if (attention_.bias.defined()) {
        value = value + substitute(at_query(attention_.bias, lane), {{attention_.key_axis, first_key_ + key_}});
      }
      if (attention_.causal) value = select(first_key_ + key_ <= block_ * lanes_ + lane, value, kMinusInfinity);
      return make_store(scores_, {key_, lane}, value);
    };
    const auto rescale = [&](const Size& lane) {
      return make_block({make_store(shift, {lane}, shift_for(highest(lane))),
                         make_store(decay_, {lane}, exp(running_max_(lane) - shift(lane))),
                         make_store(weights, {lane}, 0), make_store(running_max_, {lane}, highest(lane))});
    };
    const auto raise = [&](const Size& lane) {
      return make_store(highest, {lane}, max(scores_(key_, lane), highest(lane)));
    };
    const auto weight = [&](const Size& lane) {
      return make_store(scores_, {key_, lane}, exp(scores_(key_, lane) - shift(lane)));
    };
    const auto add_up = [&](const Size& lane) {
      return make_store(weights, {lane}, weights(lane) + scores_(key_, lane));
    };
    const auto carry = [&](const Size& lane) {
      return make_store(running_sum_, {lane}, fma(running_sum_(lane), decay_(lane), weights(lane)));
    };
    const Size scaled = attention_.bias.defined() ? lane_.end() : Size(lanes_);
    const Stmt reset = all_lanes([&](const Size& lane) { return make_store(highest, {lane}, running_max_(lane)); });
    if (lanes_ == 1) {
      return make_block({reset, over_scores(1, scale), make_for(key_, raise(0)), rescale(0), over_scores(1, weight),
                         make_for(key_, add_up(0)), carry(0)});
    }
    return make_block({reset,
                       over_scores(scaled, [&](const Size& lane) { return make_block({scale(lane), raise(lane)}); }),
                       all_lanes(rescale),
                       over_scores(lanes_, [&](const Size& lane) { return make_block({weight(lane), add_up(lane)}); }),
                       all_lanes(carry)});
  }

  Stmt accumulate_values() {
    const auto value_at = [&](const Size& channel) {
      return substitute(attention_.value, {{attention_.key_axis, first_key_ + key_}, {channel_, channel}});
    };
    const auto carried = [&](const Size& channel, const Size& lane, const Expr& sum) {
      return fma(sums_(channel, lane), decay_(lane), sum);
    };
    if (lanes_ > 1) {
      const int rows = choice_.channel_rows;
      const Size tile = Size::symbol("tile", 0, ceil_div(channel_.end(), rows));
      const auto value = [&](const Size& row) { return value_at(min(row, channel_.end() - 1)); };
      return make_for(tile, multiply(sums_, tile * rows, rows, key_, value, scores_, carried));
    }
    const Buffer sum = arguments_.local("sum", dtype_, {});
    const Stmt column = make_allocate(
        sum, make_block({make_store(sum, {}, 0),
                         make_for(key_, make_store(sum, {}, fma(value_at(channel_), scores_(key_, 0), sum()))),
                         make_store(sums_, {channel_, 0}, carried(channel_, 0, sum()))}));
    return vectorize({channel_, column}, scheduler_.target().lanes(), choice_.channel_vectors, false);
  }

  Stmt finish() {
    const Stmt invert = all_lanes([&](const Size& lane) {
      return make_store(decay_, {lane}, select(eq(running_sum_(lane), 0), 0, 1 / running_sum_(lane)));
    });
    // Adding +0 gives a zero one sign, with groups and without.
    const Stmt store = arguments_.store(bound_.buffer, member_.indices, fma(sums_(channel_, lane_), decay_(lane_), 0));
    return make_block(
        {invert, scheduler_.loops_for({{lane_, channel_}, substitute(store, {{query_, block_ * lanes_ + lane_}})})});
  }

  Scheduler& scheduler_;
  Arguments& arguments_ = scheduler_.arguments();
  const Member& member_;
  Nest bound_ = arguments_.bind(member_);
  const Attention& attention_ = *bound_.definition.as<Attention>();
  AttentionChoice choice_ = choice_for(bound_, scheduler_.target());
  DType dtype_ = bound_.buffer.dtype();
  Size query_ = query_axis(bound_.definition.axes);
  Size channel_ = bound_.definition.axes.back();
  int lanes_ = choice_.lanes;
  /// The task's block of queries, and a query in it.
  Size block_ = Size::symbol("queries", 0, ceil_div(query_.end(), lanes_));
  Size lane_ = Size::symbol("query", 0, min(query_.end() - block_ * lanes_, lanes_));
  /// The current block of keys begins at `first_key_`; `key_` runs over it.
  Size first_key_;
  Size key_;
  std::vector<Buffer> locals_;
  Buffer queries_;
  Buffer scores_;
  Buffer sums_;
  Buffer running_max_;
  Buffer running_sum_;
  Buffer decay_;
};

}  // namespace

bool fits_blocked_schedule(const Attention& attention, const Buffer& result) {
  const auto fits = [&](const Size& size) {
    return size.is_constant() && size.constant() > 0 && size.constant() * size_of(result.dtype()) <= kMaxHeadBytes;
  };
  return fits(attention.depth_axis.end()) && fits(result.sizes().back());
}

void prepare_attention(Nest& nest, const Target& target, const AddNest& add) {
  auto& attention = std::get<Attention>(nest.definition.form);
  const Size& query = query_axis(nest.definition.axes);
  if (choice_for(nest, target).lanes == 1) return;
  convert_first(nest, attention.key, add);
  convert_first(nest, attention.value, add);
  if (!attention.bias.defined() || !mentions(attention.bias, query)) return;
  Sizes vars;
  for (const Size& axis : std::span(nest.definition.axes).first(nest.definition.axes.size() - 2)) {
    if (mentions(attention.bias, axis)) vars.push_back(axis);
  }
  vars.insert(vars.end(), {attention.key_axis, query});
  auto [transposed, load] = extract(nest, vars, attention.bias);
  attention.bias = load;
  add(std::move(transposed), contiguous_strides(extents_of(vars)));
}

Scheduled schedule_attention(Scheduler& scheduler, const Group& group) {
  return AttentionEmitter(scheduler, group.members[0]).run();
}

}  // namespace tenfuse
