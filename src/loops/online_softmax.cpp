#include "loops/online_softmax.h"

#include <cmath>

#include "loops/walk.h"
#include "tenfuse/math.h"

namespace tenfuse {

OnlineSoftmax::OnlineSoftmax(const Attention& attention, const Size& query_axis, const Size& query) {
  Size keys = attention.key_axis.end();
  if (attention.causal) keys = min(keys, (query / kCausalStep + 1) * kCausalStep);
  const Size blocks = ceil_div(keys, kKeyBlock);
  if (!provably_le(blocks, kSumBlock)) group = Size::symbol("group", 0, ceil_div(blocks, kSumBlock));
  block = Size::symbol("keys", 0, min(blocks - group * kSumBlock, kSumBlock));
  first_key = (group * kSumBlock + block) * kKeyBlock;
  key = Size::symbol("key", 0, min(keys - first_key, kKeyBlock));
  const Size& products = attention.depth_axis.end();
  if (!provably_le(products, kDepthRun)) run = Size::symbol("run", 0, ceil_div(products, kDepthRun));
  depth = Size::symbol("depth", 0, min(products - run * kDepthRun, kDepthRun));
  positions_ = {{attention.key_axis, first_key + key}, {attention.depth_axis, run * kDepthRun + depth}};
  if (attention.visible.defined())
    is_visible_ = substitute(attention.visible, {{query_axis, query}, {attention.key_axis, first_key}});
}

Stmt OnlineSoftmax::over_blocks(const Stmt& body) const {
  return make_for(block, is_visible_.defined() ? make_if(is_visible_, body) : body);
}

Expr OnlineSoftmax::score(const Attention& attention, const Expr& product, const Expr& bias, const Size& query) const {
  Expr value = bias.defined() ? product * attention.scale + bias : product * attention.scale;
  if (attention.fill) value = select(bias <= *attention.fill, bias, value);
  return attention.causal ? select(first_key + key <= query, value, -HUGE_VAL) : value;
}

Expr shift_for(const Expr& running_max) { return select(eq(running_max, -HUGE_VAL), 0, running_max); }

Expr normalizer(const Attention& attention, const Expr& total_weight) {
  const Expr is_empty = attention.gives_zeros ? eq(total_weight, 0) : eq(Expr(attention.key_axis.end()), 0);
  return select(is_empty, 0, 1 / total_weight);
}

Stmt attend_plainly(const Buffer& buffer) {
  const Attention& attention = *buffer->definition->as<Attention>();
  const Sizes& axes = buffer->definition->axes;
  const Size& query = axes[axes.size() - 2];
  const Size& channel = axes.back();
  const OnlineSoftmax order(attention, query, query);
  const Expr bias = attention.bias.defined() ? order.at(attention.bias) : Expr();
  const Size& key = order.key;

  std::vector<Buffer> locals;
  const auto local = [&](const char* name, Sizes sizes = {}) {
    return locals.emplace_back(buffer.name() + "." + name, buffer.dtype(), std::move(sizes));
  };
  const auto set = [](const Buffer& scalar, const Expr& value) { return make_store(scalar, {}, value); };
  const auto over = [](const Size& var, std::vector<Stmt> body) {
    return var.is_symbol() ? make_for(var, make_block(std::move(body))) : make_block(std::move(body));
  };
  const Buffer scores = local("scores", {kKeyBlock});
  const Buffer sum = local("sum");
  const Buffer peak = local("peak");
  const Buffer decay = local("decay");

  /// A block or a group: what it has summed is relative to the running maximum, which was `earlier` before it.
  struct Level {
    Buffer earlier, weights, values;
  };
  const Level blocks{local("block_peak"), local("group_weights"), local("group_values", {channel.end()})};
  const Level groups{local("group_peak"), local("weights"), local("values", {channel.end()})};
  const auto clear = [&](const Level& level) {
    return make_block({set(level.weights, 0), over(channel, {make_store(level.values, {channel}, 0)})});
  };
  const auto sum_over = [&](const Size& var, const Expr& left, const Expr& right) {
    return make_block({set(sum, 0), over(var, {set(sum, fma(left, right, sum()))})});
  };
  const auto carry = [&](const Level& level, const Expr& weights, const Stmt& prepare, const Expr& value) {
    return make_block(
        {set(decay, exp(level.earlier() - shift_for(peak()))),
         set(level.weights, fma(level.weights(), decay(), weights)),
         over(channel, {prepare, make_store(level.values, {channel}, fma(level.values(channel), decay(), value))})});
  };

  const Stmt score =
      over(key, {make_store(scores, {key}, kEmptySum),
                 over(order.run, {sum_over(order.depth, order.at(attention.key), order.at(attention.query)),
                                  make_store(scores, {key}, scores(key) + sum())}),
                 make_store(scores, {key}, order.score(attention, scores(key), bias, query)),
                 set(peak, max(scores(key), peak()))});
  const Stmt block = order.over_blocks(make_block(
      {set(blocks.earlier, peak()), score, over(key, {make_store(scores, {key}, exp(scores(key) - shift_for(peak())))}),
       sum_over(key, scores(key), 1),
       carry(blocks, sum(), sum_over(key, order.at(attention.value), scores(key)), sum())}));
  const Expr scale = normalizer(attention, groups.weights());
  Stmt row = make_block({set(peak, -HUGE_VAL), clear(groups),
                         over(order.group, {set(groups.earlier, peak()), clear(blocks), block,
                                            carry(groups, blocks.weights(), make_block({}), blocks.values(channel))}),
                         over(channel, {make_store(buffer, axes, fma(groups.values(channel), scale, 0))})});
  for (const Buffer& each : locals) row = make_allocate(each, row);
  return make_loops(Sizes(axes.begin(), axes.end() - 1), row);
}

}  // namespace tenfuse
