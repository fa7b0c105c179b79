#include <algorithm>

#include "core/fail.h"
#include "core/hash.h"
#include "lower/memory/memory_plan.h"
#include "lower/schedule/schedule.h"
#include "lower/schedule/streams.h"

namespace tenfuse {
namespace {

/// Equal for kernels that compute the same thing from the same positions.
std::uint64_t fingerprint(const Kernel& kernel) {
  std::uint64_t hash = 0;
  const auto add_buffer = [&](const Buffer& buffer, const Sizes& indices) {
    hash = mix(hash, buffer->hash);
    for (const Size& index : indices) hash = mix(hash, index.hash());
  };
  for (const Buffer& buffer : kernel.buffers) add_buffer(buffer, {});
  for (const std::string& message : failures_of(kernel)) hash = mix(hash, message);
  for_each_stmt(kernel.body, [&](const Stmt& stmt) {
    hash = mix(hash, stmt->form.index());
    if (const auto* store = as<Store>(stmt)) {
      add_buffer(store->buffer, store->indices);
      hash = mix(mix(hash, store->value->hash), store->traffic.hash());
    } else if (const auto* loop = as<For>(stmt)) {
      hash = mix(mix(mix(hash, loop->var.hash()), static_cast<int>(loop->kind)), loop->lanes);
    } else if (const auto* block = as<Block>(stmt)) {
      hash = mix(hash, block->stmts.size());
    } else if (const auto* branch = as<If>(stmt)) {
      hash = mix(hash, branch->condition->hash);
    } else if (const auto* allocate = as<Allocate>(stmt)) {
      add_buffer(allocate->buffer, allocate->buffer.sizes());
    } else if (const auto* hint = as<Prefetch>(stmt)) {
      add_buffer(hint->buffer, {hint->index});
    } else {
      hash = mix(hash, std::bit_cast<std::uintptr_t>(as<Call>(stmt)->function));
      for (const Buffer& buffer : as<Call>(stmt)->buffers) add_buffer(buffer, as<Call>(stmt)->sizes);
    }
  });
  return hash;
}

std::vector<Origin> origins_of(const Group& group) {
  std::vector<Origin> origins;
  std::unordered_set<std::uint64_t> seen;
  for (const Member& member : group.members) {
    // A nest lists itself and then what was inlined into it, from the last op to the first.
    for (auto origin = member.nest->origins.rbegin(); origin != member.nest->origins.rend(); ++origin) {
      if (seen.insert(mix(mix(origin->place.line, origin->place.column), origin->op)).second)
        origins.push_back(*origin);
    }
  }
  return origins;
}

class StepMaker {
 public:
  StepMaker(const NestProgram& program, Plan& plan) : program_(program), plan_(plan) {}

  void add(const Group& group, std::vector<Step>& steps) {
    const auto is_nothing = [](const Member& member) { return product(member.nest->buffer.sizes()) == 0; };
    // An update of nothing still checks its indices.
    if (std::ranges::all_of(group.members, is_nothing) && group.first().definition.kind != Definition::Kind::update)
      return;
    Arguments arguments(program_);
    const Scheduled scheduled = Scheduler(arguments, plan_.target).schedule(group);
    if (is_empty(scheduled.body)) return;
    Kernel kernel{fmt::format("kernel{}", plan_.kernels.size()), {}, plan_.symbols, scheduled.body};
    allocations_.push_back(arguments.list_buffers(kernel));
    if (scheduled.writes_in_order) mark_streaming_stores(kernel);

    Step step{.work = scheduled.work, .origins = origins_of(group)};
    if (const auto* loop = as<For>(kernel.body); loop && loop->kind == LoopKind::parallel) step.tasks = loop->var.end();
    const auto [known, added] = kernels_.try_emplace(fingerprint(kernel), static_cast<int>(plan_.kernels.size()));
    if (added) plan_.kernels.push_back(std::move(kernel));
    step.kernel = known->second;
    steps.push_back(std::move(step));
  }

  const std::vector<std::vector<int>>& allocations() const { return allocations_; }

 private:
  const NestProgram& program_;
  Plan& plan_;
  std::unordered_map<std::uint64_t, int> kernels_;
  std::vector<std::vector<int>> allocations_;
};

}  // namespace

Plan lower(const TensorProgram& source, const LoweringOptions& options) {
  Plan plan{.target = options.target, .symbols = source.symbols, .guards = source.guards};
  NestProgram program;
  gather_nests(source, options, program, plan);
  inline_nests(program, options.fuse);
  if (options.fuse) hoist_strided_loads(program);
  std::vector<Group> groups = fuse_nests(program, options.fuse);
  if (options.fuse) place_in_slices(program, groups);
  elide_copies(program, groups);

  StepMaker maker(program, plan);
  for (const bool constant : {true, false}) {
    for (const Group& group : groups) {
      if (group.first().constant == constant) maker.add(group, constant ? plan.setup : plan.steps);
    }
  }
  plan_memory(program, maker.allocations(), plan);
  return plan;
}

}  // namespace tenfuse
