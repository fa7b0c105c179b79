// Lowering: from a tensor program to a plan. `add_segment` lists the phases, and `tenfuse show` prints what they leave.
//
//   a[i] = x[i] * 2       =>    kernel0(x, y):  vector for i:  y[i] = max(x[i] * 2, 0)
//   y[i] = max(a[i], 0)         call:  kernel0(x, output_0)

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "loops/nest/bounds.h"
#include "lower/draft.h"
#include "lower/schedule/schedule.h"
#include "lower/schedule/streams.h"

namespace tenfuse {
namespace {

std::vector<Origin> origins_of(const Group& group) {
  std::vector<Origin> origins;
  std::set<std::tuple<int, int, std::string_view>> seen;
  for (const Member& member : group.members) {
    // A nest lists itself and then what was inlined into it, from the last op to the first.
    for (auto origin = member.nest->origins.rbegin(); origin != member.nest->origins.rend(); ++origin) {
      if (seen.emplace(origin->place.line, origin->place.column, origin->op).second) origins.push_back(*origin);
    }
  }
  return origins;
}

/// Adds the group's kernel to the plan, unless an equal one is there, and lists its arguments in `allocations`.
std::optional<Launch> launch_for(const Group& group, bool for_few_rows, const NestProgram& program, const Size& counter,
                                 Draft& draft, std::vector<int>& allocations) {
  const auto is_nothing = [](const Member& member) { return product(member.nest->buffer.sizes()) == 0; };
  // An update of nothing still checks its indices.
  if (std::ranges::all_of(group.members, is_nothing) && !group.first().definition.is<Update>()) return std::nullopt;
  Arguments arguments(program);
  const Scheduled scheduled = Scheduler(arguments, draft.plan.target, for_few_rows).schedule(group);
  if (is_empty(scheduled.body)) return std::nullopt;
  Kernel kernel{.symbols = program.symbols, .body = scheduled.body};
  allocations = arguments.list_buffers(kernel);
  // Each step of a loop then begins with the part of the weight that the step before left in the core's cache.
  if (scheduled.streams_weight && counter != 0 && !group.first().constant) {
    kernel.turn = counter;
    if (std::ranges::count(kernel.symbols, counter) == 0) kernel.symbols.push_back(counter);
  }
  if (scheduled.writes_in_order) mark_streaming_stores(kernel);
  if (scheduled.leaves_memory_idle) prefetch_streams(kernel);
  return Launch{draft.add_kernel(kernel), {}, tasks_of(kernel), scheduled.work, origins_of(group)};
}

}  // namespace

std::span<Slot> slots_of(Step& step) {
  if (auto* launch = std::get_if<Launch>(&step.form)) return launch->buffers;
  if (auto* branch = std::get_if<Branch>(&step.form)) return {&branch->condition, 1};
  if (auto* let = std::get_if<Let>(&step.form)) return {&let->slot, 1};
  if (auto* reserve = std::get_if<Reserve>(&step.form)) return {&reserve->slot, 1};
  auto* repeat = std::get_if<Repeat>(&step.form);
  return repeat != nullptr && repeat->condition ? std::span(&*repeat->condition, 1) : std::span<Slot>();
}

std::vector<Launch> launches_in(const std::vector<Step>& steps) {
  std::vector<Launch> launches;
  for_each_step(steps, [&](const Step& step) {
    if (const auto* launch = std::get_if<Launch>(&step.form)) launches.push_back(*launch);
  });
  return launches;
}

std::vector<linear::Function> linearize(const Plan& plan) {
  std::vector<linear::Function> functions(plan.kernels.size());
  for (const Launch& launch : launches_in(plan.steps)) {
    linear::Function& function = functions[launch.kernel];
    if (function.name.empty()) function = linear::linearize(plan.kernels[launch.kernel], plan.target.lanes());
  }
  return functions;
}

std::optional<Size> Draft::planned(const Size& bytes) const {
  const auto most = bound_of(bytes, bounded_, Extreme::highest);
  bool is_known = most.has_value();
  for_each_leaf(most.value_or(0), [&](const Size& leaf) { is_known &= std::ranges::count(plan.symbols, leaf) != 0; });
  return is_known ? most : std::nullopt;
}

Slot Draft::new_variable(const Size& bytes) {
  const std::optional<Size> most = plan.bound_symbols.empty() ? bytes : planned(bytes);
  variable_bytes_.push_back(most.value_or(bytes));
  return {most ? Slot::Kind::workspace : Slot::Kind::block, static_cast<int>(variable_bytes_.size()) - 1};
}

void Draft::reserve(const Slot& slot, const Size& bytes, std::vector<Step>& steps) const {
  if (slot.kind == Slot::Kind::block) steps.push_back({Reserve{slot, bytes}});
}

int Draft::add_kernel(Kernel kernel) {
  kernel.name = fmt::format("kernel{}", plan.kernels.size());
  const auto [known, is_new] = numbers_.try_emplace(kernel, std::ssize(plan.kernels));
  if (is_new) plan.kernels.push_back(std::move(kernel));
  return known->second;
}

Slot Draft::add_constant(const Tensor& values) {
  plan.constants.push_back(values);
  return {Slot::Kind::constant, static_cast<int>(plan.constants.size()) - 1};
}

Plan Draft::add_segment(const Segment& segment, std::vector<Step>& steps) {
  Plan types;
  NestProgram program;
  program.is_conditional = segment.is_in_branch || segment.counter != 0;
  // Packing comes before inlining, so that folding a batch norm into a weight and packing it are one pass.
  gather_nests(segment.program, options_, program, types);
  inline_nests(program, options_.fuse);
  if (options_.fuse) hoist_strided_loads(program);
  std::vector<Group> groups = fuse_nests(program, options_.fuse);
  if (options_.fuse) fuse_windows(program, groups);
  if (options_.fuse) fuse_blocks(program, groups, plan.target);
  if (trace_ != nullptr) {
    trace_->nests += to_string(program);
    trace_->fusion += to_string(program, groups);
  }
  if (options_.fuse) place_in_slices(program, groups);
  elide_copies(program, groups);
  std::ranges::stable_partition(groups, [](const Group& group) { return group.first().constant; });
  multiplies_bytes_ |=
      std::ranges::any_of(program.nests, [](const Nest& nest) { return nest.gemm && nest.gemm->choice.bytes; });

  const auto assign = [&](const Allocation& allocation) {
    Slot slot = allocation.slot;
    if (slot.kind == Slot::Kind::input && !segment.inputs.empty()) return segment.inputs[slot.index];
    if (slot.kind == Slot::Kind::output && !segment.outputs.empty()) return segment.outputs[slot.index];
    if (slot.kind == Slot::Kind::workspace) {
      slot = new_variable(allocation.bytes);
      reserve(slot, allocation.bytes, steps);
    } else if (slot.kind == Slot::Kind::prepared) {
      slot.index = static_cast<int>(plan.prepared_bytes.size());
      plan.prepared_bytes.push_back(allocation.bytes.constant());
    } else if (slot.kind == Slot::Kind::constant) {
      slot = add_constant(program.constants[allocation.slot.index]);
    }
    return slot;
  };
  std::vector<std::optional<Slot>> slots(program.allocations.size());
  for (const Group& group : groups) {
    for (const bool for_few_rows : {false, true}) {
      if (for_few_rows && !Scheduler::has_kernel_for_few_rows(group, plan.target)) break;
      std::vector<int> allocations;
      std::optional<Launch> launch = launch_for(group, for_few_rows, program, segment.counter, *this, allocations);
      if (!launch) continue;
      for (const int allocation : allocations) {
        if (!slots[allocation]) slots[allocation] = assign(program.allocations[allocation]);
        launch->buffers.push_back(*slots[allocation]);
      }
      group.first().constant ? plan.setup.push_back(*std::move(launch)) : steps.push_back({*std::move(launch)});
    }
  }
  return types;
}

Plan Draft::finish() && {
  // An object then asks no more of a processor than its code does.
  if (!multiplies_bytes_) plan.target.features.clear();
  plan_memory(variable_bytes_, plan);
  return std::move(plan);
}

Plan lower(const TensorProgram& program, const LoweringOptions& options, LoweringTrace* trace) {
  Draft draft(options, trace);
  Plan& plan = draft.plan = {.target = options.target, .symbols = program.symbols, .guards = program.guards};
  if (program.controls.empty()) {
    Plan types = draft.add_segment({program}, plan.steps);
    plan.inputs = std::move(types.inputs);
    plan.outputs = std::move(types.outputs);
  } else {
    lower_controls(program, draft);
  }
  return std::move(draft).finish();
}

}  // namespace tenfuse
