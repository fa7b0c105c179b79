// The schedule of a group whose members run in turn on each row, while it is in the cache.
//
//   e[i, j] = exp(x[i, j])          =>    parallel for i:
//   s[i] = sum(j: e[i, j])                  vector for j: row[j] = exp(x[i, j]);  s += row[j]
//   y[i, j] = e[i, j] / s[i]                vector for j: y[i, j] = row[j] / s

#include <algorithm>
#include <utility>

#include "core/layout.h"
#include "lower/schedule/schedule.h"
#include "lower/schedule/streams.h"

namespace tenfuse {
namespace {

/// The horizontal fold and the scalar arithmetic after it.
constexpr std::int64_t kCyclesPerReduction = 30;

/// A row of unknown length has its own code for up to so many elements, which then stay in registers.
constexpr std::int64_t kOneVectorRow = 16;

/// Where a member's elements go: its row on the stack where that fits, and its own memory where others need it.
class Row {
 public:
  /// `narrowed` has the private variables whose ends are lower here. `own_row` has the group's, for a row of the
  /// member's memory that no other thread takes.
  Row(Arguments& arguments, const Member& member, const Substitution& narrowed, const Substitution& own_row,
      std::int64_t& stack_left)
      : arguments_(arguments), member_(member), reused_(member.escapes ? Substitution() : own_row) {
    const Buffer& buffer = member.nest->buffer;
    for (const int axis : memory_order(buffer.sizes(), arguments.program().strides_of(buffer))) {
      if (std::ranges::count(member.private_vars, member.indices[axis]) == 0) continue;
      axes_.push_back(axis);
      const Size var = substitute(member.indices[axis], narrowed);
      sizes_.push_back(var == member.indices[axis] ? buffer.sizes()[axis] : kOneVectorRow);
    }
    const auto bytes = (product(sizes_) * size_of(buffer.dtype())).as_constant();
    if (!bytes || *bytes > stack_left || (member.escapes && !axes_.empty())) return;
    stack_left -= *bytes;
    local_ = arguments.local("row", buffer.dtype(), axes_.empty() ? Sizes{} : Sizes{product(sizes_)});
  }

  const Buffer& local() const { return local_; }

  Expr load(const Sizes& indices) const {
    const Access from = place(indices);
    return from.buffer.at(from.indices);
  }

  Stmt store(const Expr& value) const {
    std::vector<Stmt> stores;
    if (member_.escapes && local_.defined())
      stores.push_back(arguments_.store(member_.nest->buffer, member_.indices, value));
    const Access to = place(member_.indices);
    stores.push_back(make_store(to.buffer, to.indices, value));
    return make_block(std::move(stores));
  }

 private:
  Access place(Sizes indices) const {
    if (!local_.defined()) {
      for (std::size_t axis = 0; axis < indices.size(); ++axis) {
        if (std::ranges::count(axes_, axis) == 0) indices[axis] = substitute(member_.indices[axis], reused_);
      }
      return arguments_.access(member_.nest->buffer, indices);
    }
    Sizes own;
    for (const int axis : axes_) own.push_back(indices[axis]);
    return {local_, own.empty() ? own : Sizes{ravel(own, sizes_)}};
  }

  Arguments& arguments_;
  const Member& member_;
  Substitution reused_;
  std::vector<int> axes_;
  Sizes sizes_;
  Buffer local_;
};

/// The one length that all of a group's passes have, if it is unknown and may be short.
std::optional<Size> open_length_of(const Group& group, const NestProgram& program) {
  std::optional<Size> length;
  for (const Member& member : group.members) {
    Sizes swept = inner_axes_of(member.nest->definition);
    swept.insert(swept.end(), member.private_vars.begin(), member.private_vars.end());
    if (swept.empty()) continue;
    if (swept.size() > 1 || swept[0].end() != length.value_or(swept[0].end()) ||
        count_ops(*member.nest, Op::cases) > 0 || program.elements_of(swept) != swept[0].end())
      return std::nullopt;
    length = swept[0].end();
  }
  return length && !length->is_constant() && !provably_lt(kOneVectorRow, *length) ? length : std::nullopt;
}

/// Whether `reduction` reads each element of `producer`'s row just as it could be computed, in the same loop.
bool takes_in_step(const Member& reduction, const Member& producer) {
  const Nest& nest = *reduction.nest;
  if (!producer.nest->is_pointwise() || producer.private_vars.size() != 1 || !reduction.private_vars.empty())
    return false;
  const Size axis = inner_axes_of(nest.definition)[0];
  if (axis.end() != producer.private_vars[0].end()) return false;
  bool in_step = count_ops(*producer.nest, Op::cases) == 0;
  for_each_load(nest, [&](const Expr& load) {
    if (load->buffer != producer.nest->buffer) return;
    const auto position = std::ranges::find(producer.indices, producer.private_vars[0]) - producer.indices.begin();
    in_step &= load->indices[position] == axis;
  });
  return in_step;
}

/// Reductions that share one pass over a row, after the pointwise member, if any, that they read in step.
class Sweep {
 public:
  /// Each keeps its accumulators in registers.
  static constexpr std::size_t kMostReductions = 3;

  /// Whether a reduction along memory can be the next.
  bool takes(const Member& member, const Reduction& reduction) const {
    if (reductions_.empty()) return scalars_.empty();
    const std::vector<Buffer> reads = reads_of(member.nest->definition);
    return reductions_.size() < kMostReductions && vars_.empty() && member.private_vars.empty() &&
           reduction.inner_axes[0].end() == axis_.end() && reduction.order == reductions_[0].reduction.order &&
           std::ranges::find_first_of(reads, results_) == reads.end() &&
           (producer_ == nullptr || takes_in_step(member, *producer_));
  }

  void add_producer(const Member& member, const Size& var, Stmt store) {
    producer_ = &member;
    axis_ = var;
    store_ = std::move(store);
  }

  void add_reduction(const Member& member, LaneReduction each, const Stmt& fetch) {
    Reduction& reduction = each.reduction;
    if (reductions_.empty()) {
      if (producer_ != nullptr) store_ = substitute(store_, {{axis_, reduction.inner_axes[0]}});
      axis_ = reduction.inner_axes[0];
      vars_ = member.private_vars;
    }
    const Substitution renamed{{reduction.inner_axes[0], axis_}};
    reduction.term = substitute(reduction.term, renamed);
    if (producer_ != nullptr) {
      // The term is the value that was just stored, so it need not be loaded again.
      const Store& stored = *as<Store>(store_);
      const Expr reload = stored.buffer.at(stored.indices);
      reduction.term = Rewriter([&](const Expr& x) { return same(x, reload) ? stored.value : x; })(reduction.term);
    }
    fetches_.push_back(substitute(fetch, renamed));
    reductions_.push_back(std::move(each));
    results_.push_back(member.nest->buffer);
  }

  /// A member with one element for each row waits for the end of the pass.
  void add_scalar(const Member& member, Stmt store) {
    scalars_.push_back(std::move(store));
    results_.push_back(member.nest->buffer);
  }

  /// Its loops. It is then empty again.
  Stmt finish() {
    if (store_) fetches_.push_back(store_);
    if (!reductions_.empty()) {
      const Stmt pass = reduce_in_lanes(reductions_, LoopKind::vector, make_block(fetches_));
      scalars_.insert(scalars_.begin(), Scheduler::outer_loops_for({vars_, pass}));
    }
    return make_block(std::exchange(*this, {}).scalars_);
  }

 private:
  const Member* producer_ = nullptr;
  Stmt store_;
  Sizes vars_;
  Size axis_;
  std::vector<LaneReduction> reductions_;
  std::vector<Stmt> fetches_;
  std::vector<Stmt> scalars_;
  std::vector<Buffer> results_;
};

}  // namespace

Scheduled Scheduler::one_row(const Group& group, bool is_short) {
  // A kernel's tasks are rows, so the first one's memory is this call's alone.
  const Substitution own_row =
      is_in_task_ ? Substitution() : zip(group.vars, unravel(first_task(), extents_of(group.vars)));
  std::deque<Row> rows;
  std::vector<Stmt> steps;
  Size work;
  Sweep sweep;
  NextRow next_row(arguments_, group);
  for (std::size_t k = 0; k < group.members.size(); ++k) {
    const Member& member = group.members[k];
    Nest bound = arguments_.bind(member);
    const Stmt fetch = is_short ? make_block({}) : next_row.visit(member, bound.definition);
    const Size elements = elements_of(member.private_vars);
    const Cost cost = cost_of(term_of(bound.definition));
    work = work + work_of(elements * elements_of(inner_axes_of(member.nest->definition)), cost.cycles + 2 * kOpCycles);

    Sizes vars = member.private_vars;
    Substitution narrowed;
    const auto narrow = [&](Size& var) {
      if (is_short) var = narrowed.emplace_back(var, Size::symbol(var.name(), 0, min(var.end(), kOneVectorRow))).second;
    };
    std::ranges::for_each(vars, narrow);
    auto* reduction = std::get_if<Reduction>(&bound.definition.form);
    if (reduction != nullptr) {
      std::ranges::for_each(reduction->inner_axes, narrow);
      reduction->term = substitute(reduction->term, narrowed);
    }
    const Row& row = rows.emplace_back(arguments_, member, narrowed, own_row, stack_left_);
    const auto store = [&row, narrowed](const Expr& value) { return substitute(row.store(value), narrowed); };

    if (reduction == nullptr && vars.empty()) {
      sweep.add_scalar(member, store(bound.value()));
    } else if (reduction == nullptr) {
      steps.push_back(sweep.finish());
      const Member* next = k + 1 < group.members.size() ? &group.members[k + 1] : nullptr;
      if (next && reduces_along_memory(arguments_.program(), *next->nest) && takes_in_step(*next, member)) {
        sweep.add_producer(member, vars[0], store(bound.value()));
      } else {
        // An overlapping last vector would read across two recent stores to the row, which stalls.
        const bool overlaps = k == 0 || cost.math_calls > 0;
        steps.push_back(loops_for({vars, make_block({fetch, store(bound.value())}), overlaps}));
      }
    } else if (reduces_along_memory(arguments_.program(), *member.nest)) {
      if (!sweep.takes(member, *reduction)) steps.push_back(sweep.finish());
      sweep.add_reduction(member, {*reduction, arguments_.local("lanes", bound.buffer.dtype(), {}).name(), store},
                          fetch);
      work = work + elements * kCyclesPerReduction;
    } else {
      steps.push_back(sweep.finish());
      steps.push_back(loops_for({vars, reduce_serially(bound, store)}));
    }
    arguments_.intercept(bound.buffer, [&row](const Sizes& indices) { return row.load(indices); });
  }
  steps.push_back(sweep.finish());

  Stmt body = make_block(std::move(steps));
  for (const Row& row : rows) {
    if (row.local().defined()) body = make_allocate(row.local(), body);
  }
  return {body, work};
}

Scheduled Scheduler::schedule_rows(const Group& group) {
  const Scheduled row = one_row(group, false);
  const Size work = row.work * elements_of(group.vars);
  if (group.vars.empty()) return {row.body, work};
  Stmt body = row.body;
  if (const auto length = open_length_of(group, arguments_.program())) {
    const Expr is_short = Expr(*length) <= kOneVectorRow;
    body = make_block({make_if(is_short, one_row(group, true).body), make_if(~is_short, body)});
  }
  return {.body = parallelize(outer_loops_for({group.vars, body}), work),
          .work = work,
          .writes_in_order = true,
          .leaves_memory_idle = group.members.size() > 1};
}

}  // namespace tenfuse
