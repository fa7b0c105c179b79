#include "jit/executable.h"

#include <chrono>

#include "core/fail.h"
#include "core/stack.h"
#include "jit/memory.h"

namespace tenfuse::jit {

Executable::Executable(const Plan& plan, const CompileOptions& options, std::vector<Place> places,
                       std::vector<QuantizedWeight> quantized_weights)
    : signature_(plan, std::move(places)),
      threads_(options.threads),
      pool_(options.pool),
      workspace_bytes_(signature_.program().add(plan.workspace_bytes)),
      writes_an_input_(std::ranges::any_of(plan.inputs, &PlanInput::written)),
      quantized_weights_(std::move(quantized_weights)) {
  check_thread_count(threads_);
  const CodeOptions code{options.backend, options.caching, threads_, options.progress};
  kernels_ = compile_launches(plan, launches_in(plan.steps), code);
  memory_ = run_setup(plan, code, {threads_, pool_.get()});
  steps_ = load(plan, plan.steps, plan.symbols, signature_.program());
  std::erase(kernels_, nullptr);
  signature_.seal();
}

Executable::LoadedSteps Executable::load(const Plan& plan, const std::vector<Step>& steps, const Sizes& symbols,
                                         codegen::SizeProgram& sizes) {
  LoadedSteps loaded;
  std::unordered_map<int, std::vector<std::string>> failures;
  for (const Step& step : steps) {
    if (const auto* repeat = std::get_if<Repeat>(&step.form)) {
      Sizes inside = symbols;
      inside.push_back(repeat->var);
      LoadedRepeat loop{sizes.add(repeat->var.begin()), sizes.add(repeat->var.end()), symbols.size(),
                        codegen::SizeProgram(inside)};
      loop.body = load(plan, repeat->body, inside, loop.sizes);
      loaded.emplace_back(std::move(loop));
      continue;
    }
    const auto& [number, slots, tasks, work, origins] = std::get<Launch>(step.form);
    if (!failures.contains(number)) failures[number] = failures_of(plan.kernels[number]);
    LoadedLaunch launch{kernels_[number].get(),    {},      sizes.add(tasks), sizes.add(work),
                        plan.kernels[number].name, origins, failures[number]};
    for (const Slot& slot : slots) launch.buffers.push_back(address_of(plan, slot, sizes));
    loaded.emplace_back(std::move(launch));
    most_buffers_ = std::max(most_buffers_, slots.size());
    work_ += estimate(work);
  }
  return loaded;
}

Executable::Address Executable::address_of(const Plan& plan, const Slot& slot, codegen::SizeProgram& sizes) const {
  switch (slot.kind) {
    case Slot::Kind::input: return {Address::Kind::passed, slot.index};
    case Slot::Kind::output: return {Address::Kind::passed, static_cast<int>(plan.inputs.size()) + slot.index};
    case Slot::Kind::workspace: return {Address::Kind::workspace, sizes.add(plan.workspace_offsets[slot.index])};
    default: return {.fixed = memory_.address_of(slot)};
  }
}

void Executable::run(const LoadedSteps& steps, const Frame& frame, const std::int64_t* values) {
  for (const auto& step : steps) std::visit([&](const auto& form) { run(form, frame, values); }, step);
}

void Executable::run(const LoadedLaunch& launch, const Frame& frame, const std::int64_t* values) {
  using Clock = std::chrono::steady_clock;
  const std::int64_t tasks = values[launch.tasks];
  if (tasks <= 0) return;
  void** argument = frame.arguments;
  for (const Address& address : launch.buffers) {
    *argument++ = address.kind == Address::Kind::passed      ? frame.buffers[address.index]
                  : address.kind == Address::Kind::workspace ? frame.workspace + values[address.index]
                                                             : address.fixed;
  }
  const int ranges = frame.threads.worth(tasks, values[launch.work]);
  const auto start = frame.profile != nullptr ? Clock::now() : Clock::time_point();
  const std::int32_t status = run_kernel(*launch.kernel, frame.arguments, values, tasks, frame.threads, ranges);
  if (status != 0) fail_check(launch.origins, launch.failures[status - 1]);
  if (frame.profile != nullptr) {
    const std::chrono::duration<double> time = Clock::now() - start;
    StepProfile& timed = frame.profile->emplace_back(StepProfile{launch.name, {}, launch.kernel->backend()});
    for (const Origin& origin : launch.origins) timed.ops.push_back(origin.op);
    timed.threads = ranges;
    timed.seconds = time.count();
    timed.tasks = tasks;
    timed.most_threads = Threads{kMaxThreads}.worth(tasks, values[launch.work]);
  }
  launch.kernel->account(values[launch.work]);
}

void Executable::run(const LoadedRepeat& repeat, const Frame& frame, const std::int64_t* values) {
  Scratch<std::int64_t, 64> inside(repeat.sizes.value_count());
  std::int64_t* var = std::copy_n(values, repeat.outer_symbols, inside.data());
  for (*var = values[repeat.begin]; *var < values[repeat.end]; ++*var) {
    if (!repeat.sizes.run(inside.data())) fail("the sizes are too large");
    run(repeat.body, frame, inside.data());
  }
}

void Executable::run(void* const* buffers, const std::int64_t* values, int threads,
                     std::vector<StepProfile>* profile) const {
  if (stack_left().value_or(kKernelStackBytes) < kKernelStackBytes)
    return with_stack(kKernelStackBytes, [&] { run(buffers, values, threads, profile); });
  if (threads != 0) check_thread_count(threads);
  Scratch<char, 4096> workspace(values[workspace_bytes_]);
  Scratch<void*, 64> arguments(most_buffers_);
  run(steps_, {buffers, workspace.data(), arguments.data(), {threads != 0 ? threads : threads_, pool_.get()}, profile},
      values);
}

void Executable::wait_for_final_tier() const { finish_kernels(kernels_, {.threads = threads_}); }

}  // namespace tenfuse::jit
