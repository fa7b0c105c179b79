// The schedules of flat groups, scans, updates and external calls.

#include "lower/schedule/schedule.h"

#include <algorithm>

#include "core/fail.h"
#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "loops/transform.h"
#include "lower/cost.h"
#include "lower/schedule/attention.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {
namespace {

/// A window of up to so many terms is written out.
constexpr std::int64_t kMaxUnrolledTerms = 27;

/// Loops over `axes` around `step`. The innermost are written out while they have at most `most` terms together.
Stmt unroll_innermost(const Sizes& axes, Stmt step, std::int64_t most) {
  std::int64_t terms = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    terms = std::min(terms * axis->end().as_constant().value_or(most + 1), most + 1);
    step = make_for(*axis, step, terms <= most ? LoopKind::unrolled : LoopKind::serial);
  }
  return step;
}

}  // namespace

Stmt Scheduler::flat_body(const Group& group, const Expr& head) {
  std::vector<Stmt> stores;
  std::vector<Buffer> held;
  std::vector<Stmt> holds;
  for (const Member& member : group.members) {
    const Nest& nest = *member.nest;
    Expr value = nest.is_pointwise() ? arguments_.bind(member).definition.value : head;
    if (group.in_place && group.members.size() > 1) {
      // Every old value is read before any is overwritten.
      held.push_back(arguments_.local("new", value.dtype(), {}));
      holds.push_back(make_store(held.back(), {}, value));
      value = held.back()();
    }
    arguments_.intercept(nest.buffer, [value](const Sizes&) { return value; });
    if (member.escapes) stores.push_back(arguments_.store(nest.buffer, member.indices, value));
  }
  holds.insert(holds.end(), stores.begin(), stores.end());
  Stmt body = make_block(std::move(holds));
  for (const Buffer& buffer : held) body = make_allocate(buffer, body);
  return body;
}

Stmt Scheduler::reduce_serially(const Nest& bound, const std::function<Stmt(const Expr&)>& finish) {
  const Definition& definition = bound.definition;
  const bool in_lanes = definition.order == ReductionOrder::lanes;
  const Buffer sum = arguments_.local(in_lanes ? "lanes" : "sum", bound.buffer.dtype(), {});
  if (in_lanes) return reduce_in_lanes(definition, sum.name(), LoopKind::serial, finish);
  if (definition.kind == Definition::Kind::contraction) {
    const auto over_terms = [](const Sizes& terms, Stmt step) {
      return unroll_innermost(terms, std::move(step), kMaxUnrolledTerms);
    };
    return sum_in_blocks(definition.inner_axes, definition.value, definition.factor, sum.name(), over_terms, finish);
  }
  const Stmt step = make_store(sum, {}, definition.reducer.combine(sum(), definition.value));
  const Stmt terms =
      unroll_innermost(definition.inner_axes, step, definition.inner_axes.size() > 1 ? kMaxUnrolledTerms : 4);
  return make_allocate(sum, make_block({make_store(sum, {}, definition.reducer.identity), terms, finish(sum())}));
}

/// A reduction down long columns of wide rows. Strips of columns would each walk all the rows, which defeats the
/// prefetcher; so a few rows at a time are read from end to end, with the partial results in the result's memory.
std::optional<Stmt> Scheduler::stream_columns(const Group& group, const Nest& bound) {
  constexpr std::int64_t kRowsAtOnce = 8;
  constexpr double kCachedBytes = 1 << 20;
  const Definition& definition = bound.definition;
  if (definition.kind != Definition::Kind::reduction || definition.order != ReductionOrder::sequential ||
      definition.inner_axes.size() != 1 || group.members.size() != 1 || group.vars.empty()) {
    return std::nullopt;
  }
  const Size axis = definition.inner_axes[0];
  Sizes vars = group.vars;
  const Size column = vars.back();
  vars.pop_back();
  const Member& member = group.members[0];
  const Access result = arguments_.access(bound.buffer, member.indices);
  const double bytes = estimate(elements_of(group.vars) * elements_of({axis})) * size_of(bound.buffer.dtype());
  if (mentions(axis.end(), column) || has_opaque(axis.end()) || stride_of(result.indices[0], column) != Size(1) ||
      estimate(column.end()) < 128 || estimate(elements_of({axis})) < 4 * kRowsAtOnce ||
      (bytes < kCachedBytes && elements_of(group.vars).is_constant()) || iterations_of(vars) < 2) {
    return std::nullopt;
  }

  const Buffer sum = arguments_.local("sum", bound.buffer.dtype(), {});
  const Size block = Size::symbol(axis.name() + ".o", 0, ceil_div(axis.end(), kRowsAtOnce));
  const Size row = Size::symbol(axis.name() + ".i", 0, min(kRowsAtOnce, axis.end() - block * kRowsAtOnce));
  const Expr term = substitute(definition.value, {{axis, block * kRowsAtOnce + row}});
  const Stmt add_rows =
      make_allocate(sum, make_block({make_store(sum, {}, result.buffer.at(result.indices)),
                                     make_for(row, make_store(sum, {}, definition.reducer.combine(sum(), term))),
                                     make_store(result.buffer, result.indices, sum())}));
  return make_loops(
      vars, make_block({loops_for({{column}, make_store(result.buffer, result.indices, definition.reducer.identity)}),
                        make_for(block, loops_for({{column}, add_rows, false}))}));
}

Scheduled Scheduler::schedule_flat(const Group& group) {
  const Nest& first = group.first();
  if (first.tiling) return schedule_contraction(*this, group);
  Size work = elements_of(group.vars);
  Stmt body;
  if (first.is_pointwise()) {
    body = flat_body(group);
    work = work_of(work, cost_of(body).cycles);
  } else {
    const Nest bound = arguments_.bind(group.members[0]);
    work = work_of(work * elements_of(first.definition.inner_axes), cost_of(bound.definition.value).cycles + 0.5);
    if (const auto streamed = stream_columns(group, bound)) return {parallelize(*streamed, work), work};
    body = reduce_serially(bound, [&](const Expr& result) { return flat_body(group, result); });
  }
  if (group.vars.empty()) return {body, work};
  return {parallelize(loops_for({group.vars, body, !group.in_place}), work), work, true};
}

Scheduled Scheduler::schedule_scan(const Group& group) {
  const Member& member = group.members[0];
  const Nest bound = arguments_.bind(member);
  const Definition& definition = bound.definition;
  const Size along = definition.axes[definition.scan_axis];
  const Buffer running = arguments_.local("running", definition.reducer.identity.dtype(), {});
  const Stmt step = make_block({make_store(running, {}, definition.reducer.combine(running(), definition.value)),
                                arguments_.store(bound.buffer, member.indices, cast(bound.buffer.dtype(), running()))});
  IterationDomain domain{group.vars,
                         make_allocate(running, make_block({make_store(running, {}, definition.reducer.identity),
                                                            make_for(along, step)}))};
  std::erase(domain.vars, along);
  const bool along_memory = stride_of(arguments_.access(bound.buffer, member.indices).indices[0], along) == Size(1);
  const Size work = work_of(elements_of(group.vars), along_memory ? 24 : cost_of(step).cycles);
  return {parallelize(along_memory ? outer_loops_for(domain) : loops_for(domain), work), work};
}

Scheduled Scheduler::schedule_update(const Group& group) {
  const Nest bound = arguments_.bind(group.members[0]);
  const Definition& definition = bound.definition;
  const Access target = arguments_.access(bound.buffer, definition.target);
  const Combiner& reducer = definition.reducer;
  IterationDomain domain{
      {},
      make_store(
          target.buffer, target.indices,
          reducer.defined() ? reducer.combine(target.buffer.at(target.indices), definition.value) : definition.value),
      !reducer.defined()};
  // Iterations that differ in a variable with an axis of its own never collide. The others keep their order.
  Sizes ordered;
  for (const Size& var : definition.inner_axes) {
    const auto is_own_axis = [&](const Size& index) {
      return terms_of(index).size() == 1 && terms_of(index)[0].unit() == var;
    };
    const bool bounds_another =
        std::ranges::any_of(definition.inner_axes, [&](const Size& x) { return mentions(x.end(), var); });
    const bool is_free = definition.distinct_targets || std::ranges::any_of(definition.target, is_own_axis);
    (is_free && !bounds_another ? domain.vars : ordered).push_back(var);
  }
  const Size work = work_of(elements_of(group.first().definition.inner_axes), cost_of(domain.body).cycles);
  const Stmt nest = make_loops(ordered, loops_for(domain));
  return {ordered.empty() || definition.distinct_targets ? parallelize(nest, work) : nest, work};
}

Scheduled Scheduler::schedule(const Group& group) {
  const Nest& first = group.first();
  if (first.attention) return schedule_attention(*this, group);
  if (group.kind == Group::Kind::rows) return schedule_rows(group);
  switch (first.definition.kind) {
    case Definition::Kind::scan: return schedule_scan(group);
    case Definition::Kind::update: return schedule_update(group);
    case Definition::Kind::external: {
      Call call{first.definition.function, {first.buffer}, first.definition.sizes};
      call.buffers.insert(call.buffers.end(), first.definition.operands.begin(), first.definition.operands.end());
      for (Buffer& buffer : call.buffers) buffer = arguments_.access(buffer, {}).buffer;
      return {make_stmt({std::move(call)}), 0};
    }
    default: return schedule_flat(group);
  }
}

}  // namespace tenfuse
