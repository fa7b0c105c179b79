// Picks a group's schedule, and has those of flat groups, updates and routines.
//
//   y[i] = relu(sum(r < 3: x[r, i]))    =>    vector for i:
//                                               sum = 0;  unrolled for r: sum += x[r, i]
//                                               y[i] = relu(sum)

#include "lower/schedule/schedule.h"

#include <algorithm>
#include <ranges>

#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "loops/transform.h"
#include "lower/schedule/attention.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {
namespace {

/// A window of up to so many terms is written out.
constexpr std::int64_t kMaxUnrolledTerms = 27;
/// Along one axis, a longer loop costs little.
constexpr std::int64_t kMaxUnrolledSteps = 4;
/// A lighter loop keeps the memory busy, and hints would only take its loads' slots.
constexpr double kBusyCycles = 16;

/// Loops over `axes` around `step`. The innermost are written out while they have at most `most` terms together.
Stmt unroll_innermost(const Sizes& axes, Stmt step, std::int64_t most) {
  std::int64_t terms = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    terms = std::min(terms * axis->end().as_constant().value_or(most + 1), most + 1);
    step = make_for(*axis, step, terms <= most ? LoopKind::unrolled : LoopKind::serial);
  }
  return step;
}

/// Whether a bound nest is dot products, or other reductions in order along rows. Their operands lie across the vector,
/// and are transposed a line at a time.
bool sums_along_memory(const Nest& bound) {
  const Sizes inner_axes = inner_axes_of(bound.definition);
  if (inner_axes.size() != 1 || is_at_most(inner_axes[0], kMaxUnrolledTerms)) return false;
  const auto* reduction = bound.definition.as<Reduction>();
  const bool is_dot = bound.definition.is<Contraction>();
  if (reduction != nullptr && reduction->order != ReductionOrder::sequential) return false;
  if (!is_dot &&
      (iterations_of(bound.definition.axes) < kFewestLanes || iterations_of(inner_axes) <= kMaxUnrolledTerms))
    return false;
  bool all = true;
  bool any = is_dot;
  for_each_load(bound, [&](const Expr& load) {
    const std::optional<Size> stride = stride_of(address_of(load->buffer, load->indices), inner_axes[0]);
    all &= stride == Size(1) || (!is_dot && stride == Size(0));
    any |= stride == Size(1);
  });
  return all && any;
}

}  // namespace

Stmt Scheduler::flat_body(const Group& group, const Expr& head) {
  std::vector<Stmt> stores;
  std::vector<Buffer> held;
  std::vector<Stmt> holds;
  for (const Member& member : group.members) {
    const Nest& nest = *member.nest;
    Expr value = nest.is_pointwise() ? arguments_.bind(member).value() : head;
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
  const auto* reduction = bound.definition.as<Reduction>();
  const bool in_lanes = reduction != nullptr && reduction->order != ReductionOrder::sequential;
  const Buffer sum = arguments_.local(in_lanes ? "lanes" : "sum", bound.buffer.dtype(), {});
  if (in_lanes) return reduce_in_lanes({{*reduction, sum.name(), finish}}, LoopKind::serial);
  const bool is_dot = bound.definition.is<Contraction>();
  const auto over_terms = [&, along_memory = sums_along_memory(bound)](const Sizes& terms, Stmt step) {
    if (!along_memory || terms.size() != 1)
      return unroll_innermost(terms, std::move(step),
                              is_dot || terms.size() > 1 ? kMaxUnrolledTerms : kMaxUnrolledSteps);
    const int steps = !is_dot && cost_of(step).math_calls > 0 ? kTransposeBlock : kLineSteps;
    return split({terms[0], std::move(step)}, steps, Tail::loop, LoopKind::unrolled).stmt;
  };
  if (is_dot) return sum_in_blocks(*bound.definition.as<Contraction>(), sum.name(), over_terms, finish);
  if (const auto* fold = bound.definition.as<Fold>())
    return fold_in_locals(*fold, sum.name(), over_terms, [&](const auto& all) { return finish(all[fold->result]); });
  const auto& [axes, term, reducer, order] = *reduction;
  const Stmt terms = over_terms(axes, make_store(sum, {}, reducer.combine(sum(), term)));
  return make_allocate(sum, make_block({make_store(sum, {}, reducer.identity), terms, finish(sum())}));
}

/// A reduction down long columns of wide rows. Strips of columns would each walk all the rows, which defeats the
/// prefetcher; so a few rows at a time are read from end to end, with the partial results in the result's memory.
std::optional<Stmt> Scheduler::stream_columns(const Group& group, const Nest& bound) {
  constexpr std::int64_t kRowsAtOnce = 8;
  constexpr double kCachedBytes = 1 << 20;
  // Narrower rows, or fewer, lie close enough together for the prefetcher.
  constexpr double kWideRow = 128;
  constexpr double kManyRows = 4 * kRowsAtOnce;
  const auto* reduction = bound.definition.as<Reduction>();
  if (reduction == nullptr || reduction->order != ReductionOrder::sequential || reduction->inner_axes.size() != 1 ||
      group.members.size() != 1 || group.vars.empty()) {
    return std::nullopt;
  }
  const Size axis = reduction->inner_axes[0];
  Sizes vars = group.vars;
  const Size column = vars.back();
  vars.pop_back();
  const Member& member = group.members[0];
  const Access result = arguments_.access(bound.buffer, member.indices);
  const double bytes = estimate(elements_of(group.vars) * elements_of({axis})) * size_of(bound.buffer.dtype());
  if (mentions(axis.end(), column) || has_opaque(axis.end()) || stride_of(result.indices[0], column) != Size(1) ||
      estimate(column.end()) < kWideRow || estimate(elements_of({axis})) < kManyRows ||
      (bytes < kCachedBytes && elements_of(group.vars).is_constant()) || provably_lt(elements_of(vars), 2)) {
    return std::nullopt;
  }

  const Buffer sum = arguments_.local("sum", bound.buffer.dtype(), {});
  const Size block = Size::symbol(axis.name() + ".o", 0, ceil_div(axis.end(), kRowsAtOnce));
  const Size row = Size::symbol(axis.name() + ".i", 0, min(kRowsAtOnce, axis.end() - block * kRowsAtOnce));
  const Expr term = substitute(reduction->term, {{axis, block * kRowsAtOnce + row}});
  const Stmt add_rows =
      make_allocate(sum, make_block({make_store(sum, {}, result.buffer.at(result.indices)),
                                     make_for(row, make_store(sum, {}, reduction->reducer.combine(sum(), term))),
                                     make_store(result.buffer, result.indices, sum())}));
  return make_loops(
      vars, make_block({loops_for({{column}, make_store(result.buffer, result.indices, reduction->reducer.identity)}),
                        make_for(block, loops_for({{column}, add_rows, false}))}));
}

Size Scheduler::work_of_terms(const Group& group, const Nest& bound) const {
  const Size terms = elements_of(group.vars) * elements_of(inner_axes_of(group.first().definition));
  return work_of(terms, cost_of(term_of(bound.definition)).cycles + kOpCycles);
}

Scheduled Scheduler::flat_point(const Group& group) {
  if (group.first().is_pointwise()) {
    const Stmt body = flat_body(group);
    return {body, work_of(elements_of(group.vars), cost_of(body).cycles)};
  }
  const Nest bound = arguments_.bind(group.members[0]);
  return {reduce_point(group, bound), work_of_terms(group, bound)};
}

Stmt Scheduler::reduce_point(const Group& group, const Nest& bound) {
  return reduce_serially(bound, [&](const Expr& result) { return flat_body(group, result); });
}

Scheduled Scheduler::schedule_flat(const Group& group) {
  const auto over_points = [&](const Stmt& body, const Size& work, bool is_one_vector) -> Scheduled {
    if (group.vars.empty()) return {body, work};
    return {parallelize(loops_for({group.vars, body, !group.in_place, is_one_vector}), work), work, true};
  };
  if (group.first().gemm) return schedule_gemm(*this, group);
  if (group.first().is_pointwise()) {
    const Scheduled point = flat_point(group);
    Scheduled all = over_points(point.body, point.work, false);
    all.leaves_memory_idle = cost_of(point.body).cycles >= kBusyCycles;
    return all;
  }
  const Nest bound = arguments_.bind(group.members[0]);
  const Size work = work_of_terms(group, bound);
  // A block is in the cache, and may overlap one that another thread sums.
  if (const auto streamed = is_in_task_ ? std::nullopt : stream_columns(group, bound))
    return {parallelize(*streamed, work), work};
  if (auto tiled = tile_depthwise(group, bound)) return {parallelize(loops_for(*std::move(tiled)), work), work};
  return over_points(reduce_point(group, bound), work, sums_along_memory(bound));
}

Scheduled Scheduler::schedule_update(const Group& group) {
  const Nest bound = arguments_.bind(group.members[0]);
  const Update& update = *bound.definition.as<Update>();
  const Access target = arguments_.access(bound.buffer, update.target);
  const Expr value = update.reducer.combine(target.buffer.at(target.indices), update.value);
  IterationDomain domain{{}, make_store(target.buffer, target.indices, value), !update.reducer.defined()};
  // Iterations that differ in a variable with an axis of its own never collide. The others keep their order.
  Sizes ordered;
  for (const Size& var : update.inner_axes) {
    const auto is_own_axis = [&](const Size& index) {
      return terms_of(index).size() == 1 && terms_of(index)[0].unit() == var;
    };
    const bool bounds_another =
        std::ranges::any_of(update.inner_axes, [&](const Size& x) { return mentions(x.end(), var); });
    const bool is_free = update.distinct_targets || std::ranges::any_of(update.target, is_own_axis);
    (is_free && !bounds_another ? domain.vars : ordered).push_back(var);
  }
  const Size work = work_of(elements_of(inner_axes_of(group.first().definition)), cost_of(domain.body).cycles);
  const Stmt nest = make_loops(ordered, loops_for(domain));
  return {ordered.empty() || update.distinct_targets ? parallelize(nest, work) : nest, work};
}

Scheduled Scheduler::schedule_blocks(const Group& group) {
  is_in_task_ = true;
  std::vector<Stmt> stages;
  Size work;
  // Readers first, since a stage's own body takes over the loads of its members.
  for (const Group& stage : std::views::reverse(group.stages)) {
    const Scheduled one = schedule(stage);
    stages.insert(stages.begin(), one.body);
    work = work + one.work;
  }
  const Stmt blocks = make_parallel(group.vars, make_block(std::move(stages)), 1);
  return {cut_into_shares(*as<For>(blocks)), work * elements_of(group.vars)};
}

bool Scheduler::has_kernel_for_few_rows(const Group& group, const Target& target) {
  const Nest& first = group.first();
  return first.gemm ? first.gemm->few_rows.has_value()
                    : first.definition.is<Attention>() && has_few_queries_too(first, target);
}

Scheduled Scheduler::schedule(const Group& group) {
  if (group.kind == Group::Kind::strips) return schedule_strips(group);
  if (group.kind == Group::Kind::blocks) return schedule_blocks(group);
  const Definition& first = group.first().definition;
  if (first.is<Attention>()) return schedule_attention(*this, group);
  if (first.is<Scan>()) return schedule_scan(group);
  if (first.is<Update>()) return schedule_update(group);
  if (const auto* routine = first.as<Routine>()) {
    if (routine->body) {
      const auto place = [&](const Access& access) { return arguments_.access(access.buffer, access.indices); };
      const Stmt loops = loops_of(*routine, group.first().buffer, place);
      const Size work = elements_of(routine->rows) * routine->row_cycles;
      const bool is_shared = !routine->rows.empty() && may_use_threads(work);
      return {is_shared ? with_kind(*as<For>(flatten(*as<For>(loops), std::ssize(routine->rows))), LoopKind::parallel)
                        : loops,
              work};
    }
    Call call{routine->external, routine->operands, routine->sizes};
    call.buffers.insert(call.buffers.begin(), group.first().buffer);
    for (Buffer& buffer : call.buffers) buffer = arguments_.access(buffer, {}).buffer;
    return {make_stmt({std::move(call)}), 0};
  }
  return group.kind == Group::Kind::rows ? schedule_rows(group) : schedule_flat(group);
}

}  // namespace tenfuse
