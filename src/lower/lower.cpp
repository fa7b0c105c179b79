// Lowering: from a tensor program to a plan. `lower` lists the phases, and `tenfuse show` prints what they leave.
//
//   a[i] = x[i] * 2       =>    kernel0(x, y):  vector for i:  y[i] = max(x[i] * 2, 0)
//   y[i] = max(a[i], 0)         call:  kernel0(x, output_0)

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "loops/kernel_equality.h"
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

/// Adds the group's kernel to the plan, unless an equal one is there, and its arguments to `allocations`.
std::optional<Launch> launch_for(const Group& group, bool for_few_rows, const NestProgram& program, Plan& plan,
                                 KernelNumbers& numbers, std::vector<std::vector<int>>& allocations) {
  const auto is_nothing = [](const Member& member) { return product(member.nest->buffer.sizes()) == 0; };
  // An update of nothing still checks its indices.
  if (std::ranges::all_of(group.members, is_nothing) && !group.first().definition.is<Update>()) return std::nullopt;
  Arguments arguments(program);
  const Scheduled scheduled = Scheduler(arguments, plan.target, for_few_rows).schedule(group);
  if (is_empty(scheduled.body)) return std::nullopt;
  Kernel kernel{fmt::format("kernel{}", plan.kernels.size()), {}, plan.symbols, scheduled.body};
  allocations.push_back(arguments.list_buffers(kernel));
  if (scheduled.writes_in_order) mark_streaming_stores(kernel);
  const auto [known, is_new] = numbers.try_emplace(kernel, std::ssize(plan.kernels));
  if (is_new) plan.kernels.push_back(kernel);
  return Launch{known->second, {}, tasks_of(kernel), scheduled.work, origins_of(group)};
}

}  // namespace

std::vector<Launch> launches_in(const std::vector<Step>& steps) {
  std::vector<Launch> launches;
  for (const Step& step : steps) {
    if (const auto* launch = std::get_if<Launch>(&step.form)) launches.push_back(*launch);
    if (const auto* repeat = std::get_if<Repeat>(&step.form))
      std::ranges::move(launches_in(repeat->body), std::back_inserter(launches));
  }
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

Plan lower(const TensorProgram& source, const LoweringOptions& options, LoweringTrace* trace) {
  Plan plan{.target = options.target, .symbols = source.symbols, .guards = source.guards};
  NestProgram program;
  // Packing comes before inlining, so that folding a batch norm into a weight and packing it are one pass.
  gather_nests(source, options, program, plan);
  inline_nests(program, options.fuse);
  if (options.fuse) hoist_strided_loads(program);
  std::vector<Group> groups = fuse_nests(program, options.fuse);
  if (options.fuse) fuse_windows(program, groups);
  if (trace != nullptr) *trace = {to_string(program), to_string(program, groups)};
  if (options.fuse) place_in_slices(program, groups);
  elide_copies(program, groups);

  std::ranges::stable_partition(groups, [](const Group& group) { return group.first().constant; });
  KernelNumbers numbers;
  std::vector<Launch> launches;
  std::vector<std::vector<int>> allocations;
  std::size_t setup_count = 0;
  for (const Group& group : groups) {
    for (const bool for_few_rows : {false, true}) {
      if (for_few_rows && !Scheduler::has_kernel_for_few_rows(group, plan.target)) break;
      if (auto launch = launch_for(group, for_few_rows, program, plan, numbers, allocations))
        launches.push_back(*std::move(launch));
    }
    if (group.first().constant) setup_count = launches.size();
  }
  // An object then asks no more of a processor than its code does.
  if (std::ranges::none_of(program.nests, [](const Nest& nest) { return nest.gemm && nest.gemm->choice.bytes; }))
    plan.target.features.clear();
  plan_memory(program, allocations, launches, plan);
  plan.setup.assign(launches.begin(), launches.begin() + setup_count);
  for (Launch& launch : std::span(launches).subspan(setup_count)) plan.steps.push_back({std::move(launch)});
  return plan;
}

}  // namespace tenfuse
