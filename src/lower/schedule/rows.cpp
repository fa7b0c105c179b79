// The schedule of a group whose members run in turn on each row, while it is in the cache.
//
//   e[i, j] = exp(x[i, j])          =>    parallel for i:
//   s[i] = sum(j: e[i, j])                  vector for j: row[j] = exp(x[i, j]);  s += row[j]
//   y[i, j] = e[i, j] / s[i]                vector for j: y[i, j] = row[j] / s

#include <algorithm>

#include "core/layout.h"
#include "lower/schedule/schedule.h"
#include "lower/schedule/streams.h"

namespace tenfuse {
namespace {

/// The horizontal fold and the scalar arithmetic after it.
constexpr std::int64_t kCyclesPerReduction = 30;

/// Where a member's elements go: its row on the stack where that fits, and its own memory where others need it.
class Row {
 public:
  Row(Arguments& arguments, const Member& member, std::int64_t& stack_left) : arguments_(arguments), member_(member) {
    const Buffer& buffer = member.nest->buffer;
    for (const int axis : memory_order(buffer.sizes(), arguments.program().strides_of(buffer))) {
      if (std::ranges::count(member.private_vars, member.indices[axis]) == 0) continue;
      axes_.push_back(axis);
      sizes_.push_back(buffer.sizes()[axis]);
    }
    const auto bytes = (product(sizes_) * size_of(buffer.dtype())).as_constant();
    if (!bytes || *bytes > stack_left || (member.escapes && !axes_.empty())) return;
    stack_left -= *bytes;
    local_ = arguments.local("row", buffer.dtype(), axes_.empty() ? Sizes{} : Sizes{product(sizes_)});
  }

  const Buffer& local() const { return local_; }
  Expr load(const Sizes& indices) const { return local_.at(position(indices)); }

  Stmt store(const Expr& value) const {
    std::vector<Stmt> stores;
    if (member_.escapes || !local_.defined())
      stores.push_back(arguments_.store(member_.nest->buffer, member_.indices, value));
    if (local_.defined()) stores.push_back(make_store(local_, position(member_.indices), value));
    return make_block(std::move(stores));
  }

 private:
  Sizes position(const Sizes& indices) const {
    Sizes own;
    for (const int axis : axes_) own.push_back(indices[axis]);
    return own.empty() ? own : Sizes{ravel(own, sizes_)};
  }

  Arguments& arguments_;
  const Member& member_;
  std::vector<int> axes_;
  Sizes sizes_;
  Buffer local_;
};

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

}  // namespace

Scheduled Scheduler::schedule_rows(const Group& group) {
  std::deque<Row> rows;
  std::vector<Stmt> steps;
  Size work;
  // The store of a pointwise member that the next member's loop takes in.
  Stmt pending;
  NextRow next_row(arguments_, group);
  for (std::size_t k = 0; k < group.members.size(); ++k) {
    const Member& member = group.members[k];
    Nest bound = arguments_.bind(member);
    const Expr term = term_of(bound.definition);
    const Row& row = rows.emplace_back(arguments_, member, stack_left_);
    const auto store = [&](const Expr& value) { return row.store(value); };
    const Stmt fetch = next_row.visit(member, bound.definition);
    const Size elements = elements_of(member.private_vars);
    work = work + work_of(elements * elements_of(inner_axes_of(member.nest->definition)),
                          cost_of(term).cycles + 2 * kOpCycles);

    if (bound.is_pointwise()) {
      const Member* next = k + 1 < group.members.size() ? &group.members[k + 1] : nullptr;
      if (next && reduces_along_memory(arguments_.program(), *next->nest) && takes_in_step(*next, member)) {
        pending = substitute(store(term), {{member.private_vars[0], inner_axes_of(next->nest->definition)[0]}});
      } else {
        // An overlapping last vector would read across two recent stores to the row, which stalls.
        const bool overlaps = k == 0 || cost_of(term).math_calls > 0;
        steps.push_back(loops_for({member.private_vars, make_block({fetch, store(term)}), overlaps}));
      }
    } else if (reduces_along_memory(arguments_.program(), *member.nest)) {
      Reduction& reduction = std::get<Reduction>(bound.definition.form);
      if (pending) {
        // The term is the value that was just stored, so it need not be loaded again.
        const Store& stored = *as<Store>(pending);
        const Expr reload = stored.buffer.at(stored.indices);
        reduction.term = Rewriter([&](const Expr& x) { return same(x, reload) ? stored.value : x; })(term);
      }
      const std::string name = arguments_.local("lanes", bound.buffer.dtype(), {}).name();
      steps.push_back(
          outer_loops_for({member.private_vars, reduce_in_lanes(reduction, name, LoopKind::vector, store,
                                                                pending ? make_block({fetch, pending}) : fetch)}));
      pending = nullptr;
      work = work + elements * kCyclesPerReduction;
    } else {
      steps.push_back(loops_for({member.private_vars, reduce_serially(bound, store)}));
    }
    if (row.local().defined())
      arguments_.intercept(bound.buffer, [&row](const Sizes& indices) { return row.load(indices); });
  }

  Stmt body = make_block(std::move(steps));
  for (const Row& row : rows) {
    if (row.local().defined()) body = make_allocate(row.local(), body);
  }
  work = work * elements_of(group.vars);
  if (group.vars.empty()) return {body, work};
  return {parallelize(outer_loops_for({group.vars, body}), work), work, true};
}

}  // namespace tenfuse
