// Attention for many queries. They lie along the vector: keys and values are then broadcast from wherever they lie, and
// the softmax needs no operation across lanes.
//
//   y = softmax(q @ k.T) @ v    =>    for each block of keys:
//                                       for d:  unrolled for key:  vector for query:  scores += k * q
//                                       for key:  unrolled for c:  vector for query:  sums += v * scores

#include "lower/schedule/attention.h"

#include "core/layout.h"
#include "loops/transform.h"
#include "lower/schedule/attention_task.h"
#include "lower/schedule/gemm.h"
#include "tenfuse/math.h"

namespace tenfuse {
namespace {

const Size& query_axis(const Sizes& axes) { return axes[axes.size() - 2]; }

/// The most neighbouring heads, up to `kMostHeads`, that have the same keys and values, and see the same blocks.
int sharing_heads(const Definition& definition) {
  if (definition.axes.size() < 3) return 1;
  const Attention& attention = *definition.as<Attention>();
  const Size& head = definition.axes[definition.axes.size() - 3];
  const std::int64_t heads = head.end().as_constant().value_or(0);
  for (int count = static_cast<int>(std::min<std::int64_t>(heads, kMostHeads)); count > 1; --count) {
    if (heads % count != 0) continue;
    const Size within = Size::symbol("head.i", 0, count);
    const Substitution place{{head, Size::symbol("head.o", 0, heads / count) * count + within}};
    const auto differs = [&](const Expr& x) { return x.defined() && mentions(substitute(x, place), within); };
    if (!differs(attention.key) && !differs(attention.value) && !differs(attention.visible)) return count;
  }
  return 1;
}

AttentionChoice choice_for(const Nest& nest, const Target& target, bool for_few_queries = false) {
  const Sizes& sizes = nest.buffer.sizes();
  const Attention& attention = *nest.definition.as<Attention>();
  return choose_attention({query_axis(sizes), attention.key_axis.end(), attention.depth_axis.end(), sizes.back(),
                           product(Sizes(sizes.begin(), sizes.end() - 2)), nest.buffer.dtype(), for_few_queries,
                           sharing_heads(nest.definition)},
                          target);
}

class AttentionEmitter : public AttentionTask {
 public:
  AttentionEmitter(Scheduler& scheduler, const Member& member, Nest bound, const AttentionChoice& choice)
      : AttentionTask(scheduler, member, std::move(bound), choice) {}

 private:
  Stmt over_sums(const ElementStep& step) const override {
    const Size row = Size::symbol("row", 0, sums_.sizes()[0]);
    return make_for(row, all_lanes([&](const Size& lane) { return step(row, lane); }));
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

  Stmt clear_scores() override {
    const Size row = Size::symbol("row", 0, kKeyBlock);
    return make_for(row, all_lanes([&](const Size& lane) { return make_store(scores_, {row, lane}, kEmptySum); }));
  }

  Stmt score_run() override {
    const Size& depth = order_.depth;
    const auto keep = [&](const Size& key, const Size& lane, const Expr& sum) {
      return has_runs_ ? scores_(key, lane) + sum : sum;
    };
    const Size tile = Size::symbol("tile", 0, ceil_div(key_.end(), choice_.key_rows));
    const auto key = [&](const Size& row) {
      return substitute(attention_.key,
                        {{attention_.key_axis, min(order_.first_key + row, attention_.key_axis.end() - 1)},
                         {attention_.depth_axis, order_.run * kDepthRun + depth}});
    };
    return make_for(tile, multiply(scores_, tile * choice_.key_rows, choice_.key_rows, depth, key, queries_, keep));
  }

  /// The bias at `key_` for a lane, and what must run first. A mask lies along the keys, so it is read that way and
  /// then transposed.
  std::pair<Stmt, std::function<Expr(const Size&)>> bias_of_block() {
    const Expr bias = attention_.bias.defined() ? order_.at(attention_.bias) : Expr();
    if (!bias.defined() || !mentions(bias, query_))
      return {make_block({}), [this, bias](const Size& lane) { return bias.defined() ? in_lane(bias, lane) : bias; }};
    constexpr int kPaddedKeys = 144;
    static_assert(kKeyBlock <= kPaddedKeys && kKeyBlock % kTransposeBlock == 0);
    const Buffer rows = local("bias_rows", {lanes_, kPaddedKeys});
    const Buffer columns = local("bias", {kKeyBlock, lanes_});
    const Size row = Size::symbol("row", 0, lanes_);
    const Stmt read = make_store(rows, {row, key_}, in_lane(bias, min(row, lane_.end() - 1)));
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

  Stmt online_softmax() override {
    const auto [load_bias, bias] = bias_of_block();
    const auto scale = [&, &bias = bias](const Size& lane) {
      const Expr score = order_.score(attention_, scores_(key_, lane), bias(lane), query_in(lane));
      return make_block({make_store(scores_, {key_, lane}, score),
                         make_store(highest_, {lane}, max(scores_(key_, lane), highest_(lane)))});
    };
    const auto weigh = [&](const Size& lane) {
      return make_block({make_store(scores_, {key_, lane}, exp(scores_(key_, lane) - shift_(lane))),
                         make_store(weights_, {lane}, weights_(lane) + scores_(key_, lane))});
    };
    const Stmt reset = all_lanes([&](const Size& lane) { return make_store(highest_, {lane}, running_max_(lane)); });
    return make_block({reset, load_bias, make_for(key_, all_lanes(scale)), rescale(), make_for(key_, all_lanes(weigh)),
                       carry_weights()});
  }

  Stmt accumulate_values() override {
    const int rows = choice_.channel_rows;
    const Size tile = Size::symbol("tile", 0, ceil_div(channel_.end(), rows));
    const auto value = [&](const Size& row) { return value_at(min(row, channel_.end() - 1)); };
    const auto keep = [&](const Size& channel, const Size& lane, const Expr& sum) {
      return carried(channel, lane, sum);
    };
    return make_for(tile, multiply(sums_, tile * rows, rows, key_, value, scores_, keep));
  }

  Buffer scores_ = local_rows("scores", kKeyBlock);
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
  const Member& member = group.members[0];
  Nest bound = scheduler.arguments().bind(member);
  const AttentionChoice choice = choice_for(bound, scheduler.target(), scheduler.is_for_few_rows());
  if (choice.lanes == 1) return schedule_decoding(scheduler, member, std::move(bound), choice);
  return AttentionEmitter(scheduler, member, std::move(bound), choice).run();
}

}  // namespace tenfuse
