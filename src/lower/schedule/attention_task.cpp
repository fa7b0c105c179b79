// Flash attention: blocks of keys and an online softmax, so that no matrix of scores is ever whole.
//
//   y = softmax(q @ k.T) @ v    =>    parallel for each task's queries:  for each block of keys:
//                                       scores = q @ k.T;  decay = exp(running_max - new_max)
//                                       sums = sums * decay + exp(scores - new_max) @ v

#include "lower/schedule/attention_task.h"

#include <bit>
#include <cmath>

#include "tenfuse/math.h"

namespace tenfuse {

Scheduled AttentionTask::run() {
  const Stmt score = has_runs_
                         ? make_block({clear_scores(), make_for(order_.run, make_block({load_queries(), score_run()}))})
                         : score_run();
  const Stmt attend = make_block(
      {clear(sums_, running_sum_), order_.over_blocks(make_block({score, online_softmax(), accumulate_values()}))});
  Stmt task = all_lanes([&](const Size& lane) { return make_store(running_max_, {lane}, -HUGE_VAL); });
  if (!has_runs_) task = make_block({load_queries(), task});
  task = make_block({task, order_.group.is_symbol() ? add_groups(attend) : attend});
  task = make_block({task, finish()});
  for (const Buffer& buffer : locals_) task = make_allocate(buffer, task);

  Sizes vars(axes_.begin(), axes_.end() - 2);
  if (choice_.heads > 1) {
    const Size heads = Size::symbol("heads", 0, vars.back().end() / choice_.heads);
    task = substitute(task, {{vars.back(), heads * choice_.heads}});
    vars.back() = heads;
  }
  vars.push_back(block_);
  if (part_.is_symbol()) vars.push_back(part_);
  const bool is_one_of_two = has_few_queries_too(bound_, scheduler_.target());
  return {make_parallel(vars, task, is_one_of_two ? scheduler_.whether_taken(query_.end(), kFewestLanes - 1) : 1),
          choice_.work};
}

Buffer AttentionTask::local(std::string_view name, Sizes sizes) {
  return locals_.emplace_back(arguments_.local(name, dtype_, std::move(sizes)));
}

Buffer AttentionTask::local_rows(std::string_view name, const Size& rows) {
  const Sizes strides = choice_.lanes == 1 ? Sizes{1, rows} : Sizes{lanes_, 1};
  return locals_.emplace_back(arguments_.local(name, dtype_, {rows, lanes_}, strides));
}

Stmt AttentionTask::all_lanes(const LaneStep& step) const {
  const Size lane = Size::symbol("lane", 0, lanes_);
  return make_for(lane, step(lane), LoopKind::vector, static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes_))));
}

/// Until the task is whole, the axis of the heads stands for its first head.
Substitution AttentionTask::place_of(const Size& lane) const {
  Substitution place{{query_, query_in(lane)}};
  if (choice_.heads > 1) place.emplace_back(axes_[axes_.size() - 3], axes_[axes_.size() - 3] + lane);
  return place;
}

Expr AttentionTask::value_at(const Size& channel) const {
  return substitute(order_.at(attention_.value), {{channel_axis_, part_ * choice_.channels + channel}});
}

Stmt AttentionTask::rescale() const {
  return all_lanes([&](const Size& lane) {
    return make_block({make_store(shift_, {lane}, shift_for(highest_(lane))),
                       make_store(decay_, {lane}, exp(running_max_(lane) - shift_(lane))),
                       make_store(weights_, {lane}, 0), make_store(running_max_, {lane}, highest_(lane))});
  });
}

Stmt AttentionTask::carry_weights() const {
  return all_lanes([&](const Size& lane) {
    return make_store(running_sum_, {lane}, fma(running_sum_(lane), decay_(lane), weights_(lane)));
  });
}

Expr AttentionTask::carried(const Size& channel, const Size& lane, const Expr& sum) const {
  return fma(sums_(channel, lane), decay_(lane), sum);
}

/// Copies the queries' part in the current run of the depth to the stack.
Stmt AttentionTask::load_queries() {
  const Size& depth = order_.depth;
  const Stmt pad = make_for(depth, all_lanes([&](const Size& lane) { return make_store(queries_, {depth, lane}, 0); }));
  const Stmt copy = scheduler_.loops_for(
      {{depth, lane_}, make_store(queries_, {depth, lane_}, in_lane(order_.at(attention_.query), lane_))});
  return lane_.end() != lanes_ ? make_block({pad, copy}) : copy;
}

Stmt AttentionTask::clear(const Buffer& sums, const Buffer& total) const {
  return make_block({over_sums([&](const Size& row, const Size& lane) { return make_store(sums, {row, lane}, 0); }),
                     all_lanes([&](const Size& lane) { return make_store(total, {lane}, 0); })});
}

/// Runs `attend` for each group and adds up what it leaves. From here on, `sums_` and `running_sum_` are those of all.
Stmt AttentionTask::add_groups(const Stmt& attend) {
  const Buffer sums = local_rows("all_sums", sums_.sizes()[0]);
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
  return make_block({clear(sums, total), make_for(order_.group, make_block({remember, attend, add_total, add_sums}))});
}

Stmt AttentionTask::finish() {
  const Stmt invert = all_lanes(
      [&](const Size& lane) { return make_store(decay_, {lane}, normalizer(attention_, running_sum_(lane))); });
  // Adding +0 gives a zero one sign, with groups and without.
  const Stmt store = arguments_.store(bound_.buffer, member_.indices, fma(sums_(channel_, lane_), decay_(lane_), 0));
  Substitution place = place_of(lane_);
  place.emplace_back(channel_axis_, part_ * choice_.channels + channel_);
  return make_block({invert, scheduler_.loops_for({{lane_, channel_}, substitute(store, place)})});
}

}  // namespace tenfuse
