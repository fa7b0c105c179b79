#include "jit/executable.h"

#include <chrono>

#include "core/stack.h"
#include "jit/memory.h"

namespace tenfuse::jit {

Executable::Executable(const Plan& plan, const CompileOptions& options, std::vector<Place> places)
    : signature_(plan, std::move(places)),
      threads_(options.threads),
      pool_(options.pool),
      workspace_bytes_(signature_.number(plan.workspace_bytes)),
      writes_an_input_(std::ranges::any_of(plan.inputs, &PlanInput::written)) {
  check_thread_count(threads_);
  const CodeOptions code{options.backend, options.caching, threads_, options.progress};
  kernels_ = compile_steps(plan, plan.steps, code);
  memory_ = run_setup(plan, code, {threads_, pool_.get()});

  std::vector<std::optional<std::vector<std::string>>> failures(plan.kernels.size());
  for (const Step& step : plan.steps) {
    const Kernel& kernel = plan.kernels[step.kernel];
    if (!failures[step.kernel]) failures[step.kernel] = failures_of(kernel);
    LoadedStep loaded{kernels_[step.kernel].get(),  {},          signature_.number(step.tasks),
                      signature_.number(step.work), kernel.name, step.origins,
                      *failures[step.kernel]};
    for (const Slot& slot : step.buffers) loaded.buffers.push_back(address_of(plan, slot));
    steps_.push_back(std::move(loaded));
    most_buffers_ = std::max(most_buffers_, step.buffers.size());
    work_ += estimate(step.work);
  }
  std::erase(kernels_, nullptr);
  signature_.seal();
}

Executable::Address Executable::address_of(const Plan& plan, const Slot& slot) {
  switch (slot.kind) {
    case Slot::Kind::input: return {Address::Kind::passed, slot.index};
    case Slot::Kind::output: return {Address::Kind::passed, static_cast<int>(plan.inputs.size()) + slot.index};
    case Slot::Kind::workspace:
      return {Address::Kind::workspace, signature_.number(plan.workspace_offsets[slot.index])};
    default: return {.fixed = memory_.address_of(slot)};
  }
}

int Executable::run_step(const LoadedStep& step, void* const* buffers, const std::int64_t* values,
                         const Threads& threads) {
  const std::int64_t tasks = values[step.tasks];
  const int ranges = threads.worth(tasks, values[step.work]);
  const std::int32_t status = run_kernel(*step.kernel, buffers, values, tasks, threads, ranges);
  if (status != 0) fail_check(step.origins, step.failures[status - 1]);
  step.kernel->account(values[step.work]);
  return ranges;
}

void Executable::run(void* const* buffers, const std::int64_t* values, int threads,
                     std::vector<StepProfile>* profile) const {
  if (stack_left().value_or(kKernelStackBytes) < kKernelStackBytes)
    return with_stack(kKernelStackBytes, [&] { run(buffers, values, threads, profile); });
  if (threads != 0) check_thread_count(threads);
  const Threads team{threads != 0 ? threads : threads_, pool_.get()};
  Scratch<char, 4096> workspace(values[workspace_bytes_]);
  Scratch<void*, 64> arguments(most_buffers_);
  for (const LoadedStep& step : steps_) {
    void** argument = arguments.data();
    for (const Address& address : step.buffers) {
      *argument++ = address.kind == Address::Kind::passed      ? buffers[address.index]
                    : address.kind == Address::Kind::workspace ? workspace.data() + values[address.index]
                                                               : address.fixed;
    }
    if (profile == nullptr) {
      run_step(step, arguments.data(), values, team);
      continue;
    }
    StepProfile& timed = profile->emplace_back(StepProfile{step.name, {}, step.kernel->backend()});
    for (const Origin& origin : step.origins) timed.ops.push_back(origin.op);
    const auto start = std::chrono::steady_clock::now();
    timed.threads = run_step(step, arguments.data(), values, team);
    timed.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
}

void Executable::wait_for_final_tier() const { finish_kernels(kernels_, {.threads = threads_}); }

}  // namespace tenfuse::jit
