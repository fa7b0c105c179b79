// Flash attention: blocks of keys and an online softmax, so that no matrix of scores is ever whole.
//
//   y = softmax(q @ k.T) @ v    =>    parallel for each task's queries:  for each block of keys:
//                                       scores = q @ k.T;  decay = exp(running_max - new_max)
//                                       sums = sums * decay + exp(scores - new_max) @ v

#include "lower/schedule/attention.h"

#include <cmath>

#include "core/layout.h"
#include "loops/online_softmax.h"
#include "loops/transform.h"
#include "lower/schedule/attention_choice.h"
#include "lower/schedule/gemm.h"
#include "tenfuse/math.h"

namespace tenfuse {
namespace {

const Size& query_axis(const Sizes& axes) { return axes[axes.size() - 2]; }

AttentionChoice choice_for(const Nest& nest, const Target& target, bool for_few_queries = false) {
  const Sizes& sizes = nest.buffer.sizes();
  const Attention& attention = *nest.definition.as<Attention>();
  return choose_attention({query_axis(sizes), attention.key_axis.end(), attention.depth_axis.end(), sizes.back(),
                           product(Sizes(sizes.begin(), sizes.end() - 2)), nest.buffer.dtype(), for_few_queries},
                          target);
}

/// With many queries, they lie along the vector: keys and values are then broadcast from wherever they lie, and the
/// softmax needs no operation across lanes.
class AttentionEmitter {
 public:
  AttentionEmitter(Scheduler& scheduler, const Member& member) : scheduler_(scheduler), member_(member) {}

  Scheduled run() {
    queries_ = local("queries", {choice_.depth, lanes_});
    // Room for whole vectors of keys, on any target, spares them their masks.
    constexpr int kKeyPadding = 64;
    scores_ = local("scores", {kKeyBlock + (lanes_ == 1 ? kKeyPadding : 0), lanes_});
    sums_ = local("sums", {ceil_div(Size(choice_.channels), choice_.channel_rows) * choice_.channel_rows, lanes_});
    running_max_ = local("peak", {lanes_});
    running_sum_ = local("total", {lanes_});
    decay_ = local("decay", {lanes_});

    const Stmt attend = make_block(
        {clear(sums_, running_sum_), order_.over_blocks(make_block({score(), online_softmax(), accumulate_values()}))});
    Stmt task = start();
    task = make_block({task, order_.group.is_symbol() ? add_groups(attend) : attend});
    task = make_block({task, finish()});
    for (const Buffer& buffer : locals_) task = make_allocate(buffer, task);
    Sizes vars(bound_.definition.axes.begin(), bound_.definition.axes.end() - 2);
    vars.push_back(block_);
    if (part_.is_symbol()) vars.push_back(part_);
    const bool is_one_of_two = has_few_queries_too(bound_, scheduler_.target());
    return {make_parallel(vars, task, is_one_of_two ? scheduler_.whether_taken(query_.end(), kFewestLanes - 1) : 1),
            choice_.work};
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

  /// Copies the queries' part in the current run of the depth to the stack.
  Stmt load_queries() {
    const Size& depth = order_.depth;
    const Stmt pad =
        make_for(depth, all_lanes([&](const Size& lane) { return make_store(queries_, {depth, lane}, 0); }));
    const Stmt copy = scheduler_.loops_for(
        {{depth, lane_}, make_store(queries_, {depth, lane_}, at_query(order_.at(attention_.query), lane_))});
    return lane_.end() != lanes_ ? make_block({pad, copy}) : copy;
  }

  Stmt start() {
    const Stmt reset = all_lanes([&](const Size& lane) { return make_store(running_max_, {lane}, -HUGE_VAL); });
    return has_runs_ ? reset : make_block({load_queries(), reset});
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

  /// Runs `attend` for each group and adds up what it leaves. From here on, `sums_` and `running_sum_` are those of
  /// all.
  Stmt add_groups(const Stmt& attend) {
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
    return make_block(
        {clear(sums, total), make_for(order_.group, make_block({remember, attend, add_total, add_sums}))});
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
    if (!has_runs_) return score_run();
    const Size row = Size::symbol("row", 0, kKeyBlock);
    const Stmt reset =
        make_for(row, all_lanes([&](const Size& lane) { return make_store(scores_, {row, lane}, kEmptySum); }));
    return make_block({reset, make_for(order_.run, make_block({load_queries(), score_run()}))});
  }

  Stmt score_run() {
    const Size& depth = order_.depth;
    const auto keep = [&](const Size& key, const Size& lane, const Expr& sum) {
      return has_runs_ ? scores_(key, lane) + sum : sum;
    };
    if (lanes_ > 1) {
      const Size tile = Size::symbol("tile", 0, ceil_div(key_.end(), choice_.key_rows));
      const auto key = [&](const Size& row) {
        return substitute(attention_.key,
                          {{attention_.key_axis, min(order_.first_key + row, attention_.key_axis.end() - 1)},
                           {attention_.depth_axis, order_.run * kDepthRun + depth}});
      };
      return make_for(tile, multiply(scores_, tile * choice_.key_rows, choice_.key_rows, depth, key, queries_, keep));
    }
    const Buffer sum = arguments_.local("sum", dtype_, {});
    const Stmt step = make_store(sum, {}, fma(order_.at(attention_.key), queries_(depth, 0), sum()));
    const Stmt dot = make_allocate(
        sum,
        make_block({make_store(sum, {}, 0), split({depth, step}, kTransposeBlock, Tail::loop, LoopKind::unrolled).stmt,
                    make_store(scores_, {key_, 0}, keep(key_, 0, sum()))}));
    return vectorize({key_, dot}, scheduler_.target().lanes(), choice_.score_vectors, !has_runs_);
  }

  /// `body(lane)` for each key of the block and each lane, with the vector along the longer.
  Stmt over_scores(const std::function<Stmt(const Size&)>& body) {
    if (lanes_ == 1) return vectorize({key_, body(0)}, scheduler_.target().lanes(), 1, false);
    return make_for(key_, all_lanes(body));
  }

  /// The bias at `key_` for a lane, and what must run first. A mask lies along the keys, so it is read that way and
  /// then transposed.
  std::pair<Stmt, std::function<Expr(const Size&)>> bias_of_block() {
    const Expr bias = attention_.bias.defined() ? order_.at(attention_.bias) : Expr();
    if (!bias.defined() || lanes_ == 1 || !mentions(bias, query_))
      return {make_block({}), [this, bias](const Size& lane) { return bias.defined() ? at_query(bias, lane) : bias; }};
    constexpr int kPaddedKeys = 144;
    static_assert(kKeyBlock <= kPaddedKeys && kKeyBlock % kTransposeBlock == 0);
    const Buffer rows = local("bias_rows", {lanes_, kPaddedKeys});
    const Buffer columns = local("bias", {kKeyBlock, lanes_});
    const Size row = Size::symbol("row", 0, lanes_);
    const Stmt read = make_store(rows, {row, key_}, at_query(bias, min(row, lane_.end() - 1)));
    const Size quad = Size::symbol("quad", 0, ceil_div(key_.end(), kTransposeBlock));
    const Size step = Size::symbol("step", 0, kTransposeBlock);
    const Size key = quad * kTransposeBlock + step;
    const Stmt transpose = all_lanes([&](const Size& lane) {
      return make_for(step, make_store(columns, {key, lane}, rows(lane, key)), LoopKind::unrolled);
    });
    return {make_block({make_for(row, vectorize({key_, read}, scheduler_.target().lanes(), 1, true)),
                        make_for(quad, transpose)}),
            [this, columns](const Size& lane) { return columns(key_, lane); }};
  }

  /// The online softmax: turns the block's scores into weights, relative to the running maximum.
  Stmt online_softmax() {
    const Buffer highest = local("highest", {lanes_});
    const Buffer shift = local("shift", {lanes_});
    const Buffer weights = local("weights", {lanes_});
    const auto [load_bias, bias] = bias_of_block();
    const auto scale = [&, &bias = bias](const Size& lane) {
      return make_store(scores_, {key_, lane},
                        order_.score(attention_, scores_(key_, lane), bias(lane), block_ * lanes_ + lane));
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
    const Stmt reset = all_lanes([&](const Size& lane) { return make_store(highest, {lane}, running_max_(lane)); });
    if (lanes_ == 1) {
      return make_block({reset, over_scores(scale), make_for(key_, raise(0)), rescale(0), over_scores(weight),
                         make_for(key_, add_up(0)), carry(0)});
    }
    return make_block(
        {reset, load_bias, over_scores([&](const Size& lane) { return make_block({scale(lane), raise(lane)}); }),
         all_lanes(rescale), over_scores([&](const Size& lane) { return make_block({weight(lane), add_up(lane)}); }),
         all_lanes(carry)});
  }

  /// One query streams through its cache, in an order that the processor does not foresee.
  Stmt fetch_next_block() const {
    std::vector<Stmt> hints;
    for (const auto& [operand, along] :
         {std::pair(attention_.key, attention_.depth_axis), {attention_.value, channel_axis_}}) {
      const Expr& load = operand->op == Op::cast ? operand->operands[0] : operand;
      if (load->op != Op::load || has_opaque(load->indices[0])) continue;
      const std::optional<Size> row = stride_of(load->indices[0], attention_.key_axis);
      if (!row || stride_of(load->indices[0], along) != Size(1) || provably_le(attention_.key_axis.end(), kKeyBlock))
        continue;
      const Size here =
          substitute(load->indices[0], {{attention_.key_axis, order_.first_key + key_}, {along, channel_}});
      hints.push_back(make_stmt({Prefetch{load->buffer, here + *row * kKeyBlock}}));
    }
    return make_block(std::move(hints));
  }

  Stmt accumulate_values() {
    const auto value_at = [&](const Size& channel) {
      return substitute(order_.at(attention_.value), {{channel_axis_, part_ * choice_.channels + channel}});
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
        sum,
        make_block({make_store(sum, {}, 0),
                    make_for(key_, make_block({fetch_next_block(),
                                               make_store(sum, {}, fma(value_at(channel_), scores_(key_, 0), sum()))})),
                    make_store(sums_, {channel_, 0}, carried(channel_, 0, sum()))}));
    return vectorize({channel_, column}, scheduler_.target().lanes(), choice_.channel_vectors, false);
  }

  Stmt finish() {
    const Stmt invert = all_lanes(
        [&](const Size& lane) { return make_store(decay_, {lane}, normalizer(attention_, running_sum_(lane))); });
    // Adding +0 gives a zero one sign, with groups and without.
    const Stmt store = arguments_.store(bound_.buffer, member_.indices, fma(sums_(channel_, lane_), decay_(lane_), 0));
    const Substitution place{{query_, block_ * lanes_ + lane_}, {channel_axis_, part_ * choice_.channels + channel_}};
    return make_block({invert, scheduler_.loops_for({{lane_, channel_}, substitute(store, place)})});
  }

  Scheduler& scheduler_;
  Arguments& arguments_ = scheduler_.arguments();
  const Member& member_;
  Nest bound_ = arguments_.bind(member_);
  const Attention& attention_ = *bound_.definition.as<Attention>();
  AttentionChoice choice_ = choice_for(bound_, scheduler_.target(), scheduler_.is_for_few_rows());
  DType dtype_ = bound_.buffer.dtype();
  Size query_ = query_axis(bound_.definition.axes);
  Size channel_axis_ = bound_.definition.axes.back();
  int lanes_ = choice_.lanes;
  /// The task's block of queries, and a query in it.
  Size block_ = Size::symbol("queries", 0, ceil_div(query_.end(), lanes_));
  Size lane_ = Size::symbol("query", 0, min(query_.end() - block_ * lanes_, lanes_));
  /// The task's part of the channels, or 0 if there is one, and a channel in it.
  Size part_ = provably_le(channel_axis_.end(), choice_.channels)
                   ? Size()
                   : Size::symbol("part", 0, ceil_div(channel_axis_.end(), choice_.channels));
  Size channel_ = Size::symbol("channel", 0, min(channel_axis_.end() - part_ * choice_.channels, choice_.channels));
  OnlineSoftmax order_{attention_, query_, block_ * lanes_};
  const Size& key_ = order_.key;
  bool has_runs_ = order_.run.is_symbol();
  std::vector<Buffer> locals_;
  Buffer queries_;
  Buffer scores_;
  Buffer sums_;
  Buffer running_max_;
  Buffer running_sum_;
  Buffer decay_;
};

}  // namespace

bool has_few_queries_too(const Nest& nest, const Target& target) {
  return choice_for(nest, target).lanes > 1 && may_be_at_most(query_axis(nest.buffer.sizes()), 1);
}

void prepare_attention(Nest& nest, const Target& target, const AddNest& add) {
  auto& attention = std::get<Attention>(nest.definition.form);
  if (!choice_for(nest, target).converts_first) return;
  convert_first(nest, attention.key, add);
  convert_first(nest, attention.value, add);
}

Scheduled schedule_attention(Scheduler& scheduler, const Group& group) {
  return AttentionEmitter(scheduler, group.members[0]).run();
}

}  // namespace tenfuse
