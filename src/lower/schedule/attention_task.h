#pragma once

// What the schedules of an attention share: the tasks, the levels of the online softmax, and the result.

#include "loops/online_softmax.h"
#include "lower/schedule/attention.h"
#include "lower/schedule/attention_choice.h"

namespace tenfuse {

/// A task attends for several *lanes* at once: a block of queries, or one query of the heads that share their keys.
class AttentionTask {
 public:
  virtual ~AttentionTask() = default;
  Scheduled run();

 protected:
  using LaneStep = std::function<Stmt(const Size& lane)>;
  using ElementStep = std::function<Stmt(const Size& row, const Size& lane)>;

  AttentionTask(Scheduler& scheduler, const Member& member, Nest bound, AttentionChoice choice)
      : scheduler_(scheduler), member_(member), bound_(std::move(bound)), choice_(std::move(choice)) {}

  /// Starts the block's scores, for `score_run` to add to.
  virtual Stmt clear_scores() = 0;
  /// The products of the queries and the block's keys, over the current run of the depth.
  virtual Stmt score_run() = 0;
  /// Turns those into weights, relative to the running maximum.
  virtual Stmt online_softmax() = 0;
  virtual Stmt accumulate_values() = 0;
  /// `step` for each element of `sums_`.
  virtual Stmt over_sums(const ElementStep& step) const = 0;

  Buffer local(std::string_view name, Sizes sizes);
  /// So many rows for each lane, in the order that the vector wants.
  Buffer local_rows(std::string_view name, const Size& rows);
  /// A statement for every lane, those past the last query included.
  Stmt all_lanes(const LaneStep& step) const;
  Expr in_lane(const Expr& expr, const Size& lane) const { return substitute(expr, place_of(lane)); }
  Size query_in(const Size& lane) const { return choice_.lanes == 1 ? block_ : block_ * lanes_ + lane; }
  Expr value_at(const Size& channel) const;

  /// Takes `highest_` as the running maximum, sets `shift_` and `decay_` for it, and clears `weights_`.
  Stmt rescale() const;
  /// Adds `weights_` to the running sum.
  Stmt carry_weights() const;
  /// What `sums_` becomes, with the block's `sum`.
  Expr carried(const Size& channel, const Size& lane, const Expr& sum) const;

  Scheduler& scheduler_;
  Arguments& arguments_ = scheduler_.arguments();
  const Member& member_;
  Nest bound_;
  const Attention& attention_ = *bound_.definition.as<Attention>();
  AttentionChoice choice_;
  DType dtype_ = bound_.buffer.dtype();
  const Sizes& axes_ = bound_.definition.axes;
  Size query_ = axes_[axes_.size() - 2];
  Size channel_axis_ = axes_.back();
  int lanes_ = choice_.lanes * choice_.heads;
  /// The task's block of queries, and a lane that has a query.
  Size block_ = Size::symbol("queries", 0, ceil_div(query_.end(), choice_.lanes));
  Size lane_ = Size::symbol("query", 0, choice_.lanes == 1 ? lanes_ : min(query_.end() - block_ * lanes_, lanes_));
  /// The task's part of the channels, or 0 if there is one, and a channel in it.
  Size part_ = provably_le(channel_axis_.end(), choice_.channels)
                   ? Size()
                   : Size::symbol("part", 0, ceil_div(channel_axis_.end(), choice_.channels));
  Size channel_ = Size::symbol("channel", 0, min(channel_axis_.end() - part_ * choice_.channels, choice_.channels));
  OnlineSoftmax order_{attention_, query_, block_ * choice_.lanes};
  const Size& key_ = order_.key;
  bool has_runs_ = order_.run.is_symbol();
  std::vector<Buffer> locals_;
  Buffer queries_ = local_rows("queries", choice_.depth);
  Buffer sums_ = local_rows("sums", ceil_div(Size(choice_.channels), choice_.channel_rows) * choice_.channel_rows);
  Buffer running_max_ = local("peak", {lanes_});
  Buffer running_sum_ = local("total", {lanes_});
  Buffer decay_ = local("decay", {lanes_});
  /// Of the current block.
  Buffer highest_ = local("highest", {lanes_});
  Buffer shift_ = local("shift", {lanes_});
  Buffer weights_ = local("weights", {lanes_});

 private:
  Substitution place_of(const Size& lane) const;
  Stmt load_queries();
  Stmt clear(const Buffer& sums, const Buffer& total) const;
  Stmt add_groups(const Stmt& attend);
  Stmt finish();
};

/// For a choice with one query in a task.
Scheduled schedule_decoding(Scheduler& scheduler, const Member& member, Nest bound, const AttentionChoice& choice);

}  // namespace tenfuse
