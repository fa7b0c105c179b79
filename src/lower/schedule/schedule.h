#pragma once

// The automatic schedules: from a group to the body of its kernel.

#include "lower/cost.h"
#include "lower/schedule/arguments.h"

namespace tenfuse {

struct Scheduled {
  Stmt body;
  /// See `Launch::work`.
  Size work;
  /// Each result is written once, from one end to the other.
  bool writes_in_order = false;
  /// Each task reads its own part of a weight, and fetches nothing for the next.
  bool streams_weight = false;
  /// It computes so much between its loads that the processor does not look ahead to the next ones by itself.
  bool leaves_memory_idle = false;
};

/// Iterations that are independent of each other, and so may run in any order.
struct IterationDomain {
  /// Their ranges begin at 0 and do not mention each other.
  Sizes vars;
  Stmt body;
  /// Running an iteration twice changes nothing.
  bool idempotent = true;
  /// Each lane is a stream of its own, and more than a vector of those would defeat the prefetcher.
  bool is_one_vector = false;
};

/// Merges the neighbouring variables that every index walks as one. The order of the iterations stays. Returns what
/// has become of them.
Substitution collapse(IterationDomain& domain);

class Scheduler {
 public:
  Scheduler(Arguments& arguments, const Target& target, bool is_for_few_rows)
      : arguments_(arguments), target_(target), is_for_few_rows_(is_for_few_rows) {}

  Scheduled schedule(const Group& group);

  /// A GEMM or an attention with a symbolic count of rows has a second kernel, for few. Each call runs one of the two.
  static bool has_kernel_for_few_rows(const Group& group, const Target& target);
  bool is_for_few_rows() const { return is_for_few_rows_; }
  /// 1 for the calls that this kernel serves, and 0 for the others.
  Size whether_taken(const Size& rows, int few) const {
    return is_for_few_rows_ ? whether_at_most(rows, few) : 1 - whether_at_most(rows, few);
  }

  /// Serial loops for a domain: collapsed, ordered by strides, cut at `cases`, tiled and vectorised.
  Stmt loops_for(IterationDomain domain);
  /// The same, without vectors, for a body that has its own.
  static Stmt outer_loops_for(IterationDomain domain);

  /// The stores of a flat group's pointwise members. `head` is the first member's element, if that is not pointwise.
  Stmt flat_body(const Group& group, const Expr& head = {});

  bool is_in_task() const { return is_in_task_; }
  Arguments& arguments() { return arguments_; }
  const Target& target() const { return target_; }

 private:
  Scheduled schedule_flat(const Group& group);
  Scheduled schedule_rows(const Group& group);
  Scheduled schedule_strips(const Group& group);
  Scheduled schedule_blocks(const Group& group);
  Scheduled schedule_scan(const Group& group);
  Scheduled schedule_update(const Group& group);
  std::optional<Stmt> stream_columns(const Group& group, const Nest& bound);
  std::optional<IterationDomain> tile_depthwise(const Group& group, const Nest& bound);

  /// What a group of rows does for one of them, whose unknown length may be taken to be short.
  Scheduled one_row(const Group& group, bool is_short);
  /// What a flat group that is no GEMM does at one point of its variables, and the work of all points.
  Scheduled flat_point(const Group& group);
  /// The two parts of that, for a group whose first member reduces and is `bound`.
  Stmt reduce_point(const Group& group, const Nest& bound);
  Size work_of_terms(const Group& group, const Nest& bound) const;
  /// Reduces one element of a bound nest, and runs what `finish` makes of the result.
  Stmt reduce_serially(const Nest& bound, const std::function<Stmt(const Expr&)>& finish);
  /// Makes the outermost loop parallel, and long enough to share out, if `work` can be worth a second thread. The
  /// iterations of the outer perfect nest, or the statements of a block and their outer nests, must be independent.
  Stmt parallelize(const Stmt& nest, const Size& work) const;
  std::optional<Stmt> cut_at_cases(const IterationDomain& domain);
  Size elements_of(const Sizes& vars) const { return arguments_.program().elements_of(vars); }

  Arguments& arguments_;
  const Target& target_;
  bool is_for_few_rows_;
  /// The groups are stages within one task.
  bool is_in_task_ = false;
  /// For rows, in all stages together.
  std::int64_t stack_left_ = kStackBytes;
  /// How many more loops the kernel's `cases` may be cut into.
  int pieces_left_ = 96;
};

/// One parallel loop for all of `vars`. It is empty where `is_taken` is 0.
Stmt make_parallel(const Sizes& vars, const Stmt& task, const Size& is_taken);
/// A parallel loop whose iterations need memory of their own has few tasks, and that memory for each `first_task`.
Stmt cut_into_shares(const For& loop);
/// The most tasks that this leaves of so many iterations. It is a constant.
Size most_shares(const Size& iterations);

/// `loop` as whole vectors of `lanes`, or of up to `max_parts` times that, with its tail.
Stmt vectorize(const For& loop, int lanes, int max_parts, bool idempotent);

}  // namespace tenfuse
