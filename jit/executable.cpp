#include "jit/executable.h"

#include <chrono>

#include "core/fail.h"
#include "core/interrupt.h"
#include "core/stack.h"
#include "jit/memory.h"

namespace tenfuse::jit {

class Executable::Loader {
 public:
  Loader(Executable& executable, const Plan& plan) : into_(executable), plan_(plan) {
    for (const Sizes* symbols : {&plan.symbols, &plan.bound_symbols}) {
      for (const Size& symbol : *symbols) positions_.emplace(symbol, count_++);
    }
  }

  LoadedSteps load(const std::vector<Step>& steps) {
    LoadedSteps loaded;
    for (const Step& step : steps)
      std::visit([&](const auto& form) { loaded.emplace_back(this->load(form)); }, step.form);
    return loaded;
  }

  std::vector<int> positions_of(const Sizes& symbols) const {
    std::vector<int> positions;
    for (const Size& symbol : symbols) positions.push_back(positions_.at(symbol));
    return positions;
  }

 private:
  Formulas formulas_in(const Sizes& symbols) const { return {positions_of(symbols), codegen::SizeProgram(symbols)}; }

  Sizes symbols_in(const Sizes& sizes) const {
    Sizes symbols = codegen::symbols_in(sizes);
    std::erase_if(symbols, [&](const Size& symbol) { return !positions_.contains(symbol); });
    return symbols;
  }

  Address address_of(const Slot& slot) const {
    switch (slot.kind) {
      case Slot::Kind::input: return {Address::Kind::passed, slot.index};
      case Slot::Kind::output: return {Address::Kind::passed, static_cast<int>(plan_.inputs.size()) + slot.index};
      case Slot::Kind::workspace:
        return {Address::Kind::workspace, into_.signature_.program().add(plan_.workspace_offsets[slot.index])};
      case Slot::Kind::block: return {Address::Kind::block, slot.index};
      default: return {.fixed = into_.memory_.address_of(slot)};
    }
  }

  LoadedLaunch load(const Launch& step) {
    const Kernel& kernel = plan_.kernels[step.kernel];
    const auto [checks, is_new] = checks_.try_emplace(step.kernel);
    auto& [failures, bad_index] = checks->second;
    if (is_new) failures = failures_of(kernel);
    if (is_new && !failures.empty()) bad_index = BadIndexFinder::of(kernel);
    LoadedLaunch launch{.kernel = into_.kernels_[step.kernel].get(),
                        .name = kernel.name,
                        .origins = step.origins,
                        .failures = failures,
                        .bad_index = bad_index};
    if (kernel.symbols.size() > plan_.symbols.size()) launch.formulas = formulas_in(kernel.symbols);
    codegen::SizeProgram& sizes = launch.formulas ? launch.formulas->program : into_.signature_.program();
    launch.tasks = sizes.add(step.tasks);
    launch.work = sizes.add(step.work);
    for (const Slot& slot : step.buffers) launch.buffers.push_back(address_of(slot));
    into_.most_buffers_ = std::max(into_.most_buffers_, step.buffers.size());
    into_.work_ += estimate(step.work) * repeats_;
    return launch;
  }

  LoadedRepeat load(const Repeat& step) {
    LoadedRepeat repeat{formulas_in(symbols_in({step.begin, step.end}))};
    repeat.begin = repeat.formulas.program.add(step.begin);
    repeat.end = repeat.formulas.program.add(step.end);
    repeat.position = positions_.at(step.var);
    if (step.condition) repeat.condition = address_of(*step.condition);
    const double outer = repeats_;
    repeats_ *= step.condition ? kMiddlingSize : std::max(estimate(step.end - step.begin), 1.0);
    repeat.body = load(step.body);
    repeats_ = outer;
    return repeat;
  }

  LoadedBranch load(const Branch& step) {
    return {address_of(step.condition), {load(step.blocks[0]), load(step.blocks[1])}};
  }
  LoadedLet load(const Let& step) const { return {positions_of(step.symbols), address_of(step.slot)}; }
  static SizeOutputs load(const SizeOutputs& step) { return step; }

  LoadedRequire load(const Require& step) const {
    const Sizes symbols = symbols_in({step.guard.non_negative});
    LoadedRequire require{formulas_in(symbols), 0, step, symbols};
    require.value = require.formulas.program.add(step.guard.non_negative);
    return require;
  }

  LoadedReserve load(const Reserve& step) const {
    LoadedReserve reserve{formulas_in(symbols_in({step.bytes})), 0, step.slot.index};
    reserve.bytes = reserve.formulas.program.add(step.bytes);
    return reserve;
  }

  Executable& into_;
  const Plan& plan_;
  std::unordered_map<Size, int, SizeHash> positions_;
  int count_ = 0;
  std::unordered_map<int, std::pair<std::vector<std::string>, std::optional<BadIndexFinder>>> checks_;
  double repeats_ = 1;
};

/// One call.
class Executable::Frame {
 public:
  Frame(const Executable& executable, void* const* buffers, const std::int64_t* values, Threads threads,
        std::vector<StepProfile>* profile, const OutputSizer& size_outputs)
      : executable_(executable),
        buffers_(buffers),
        values_(values),
        threads_(threads),
        profile_(profile),
        size_outputs_(size_outputs),
        workspace_(values[executable.workspace_bytes_]),
        arguments_(executable.most_buffers_),
        symbols_(executable.call_symbols_ + executable.bound_symbols_),
        blocks_(executable.block_count_) {
    std::fill_n(std::copy_n(values, executable.call_symbols_, symbols_.data()), executable.bound_symbols_, 0);
  }

  void run(const LoadedSteps& steps) {
    for (const LoadedStep& step : steps) std::visit([this](const auto& form) { this->run(form); }, step);
  }

 private:
  struct Block {
    PooledBlock memory;
    std::int64_t bytes = -1;
  };

  /// The values of some formulas, for the symbols' present values.
  class Evaluated {
   public:
    Evaluated(const Formulas& formulas, Frame& frame) : values_(formulas.program.value_count()) {
      std::ranges::transform(formulas.positions, data(), [&](int position) { return frame.symbols_.data()[position]; });
      if (!formulas.program.run(data())) fail("the sizes are too large");
    }
    std::int64_t* data() { return values_.data(); }

   private:
    Scratch<std::int64_t, 64> values_;
  };

  void* pointer_to(const Address& address) {
    if (address.kind == Address::Kind::passed) return buffers_[address.index];
    if (address.kind == Address::Kind::workspace) return workspace_.data() + values_[address.index];
    return address.kind == Address::Kind::fixed ? address.fixed : blocks_[address.index].memory.get();
  }

  bool holds(const Address& condition) { return *static_cast<const char*>(pointer_to(condition)) != 0; }

  void run(const LoadedLaunch& launch) {
    launch.formulas ? run(launch, Evaluated(*launch.formulas, *this).data()) : run(launch, values_);
  }

  void run(const LoadedLaunch& launch, const std::int64_t* values) {
    using Clock = std::chrono::steady_clock;
    const std::int64_t tasks = values[launch.tasks];
    if (tasks <= 0) return;
    std::ranges::transform(launch.buffers, arguments_.data(), [this](const Address& x) { return pointer_to(x); });
    const int ranges = threads_.worth(tasks, values[launch.work]);
    const auto start = profile_ != nullptr ? Clock::now() : Clock::time_point();
    const std::int32_t status = run_kernel(*launch.kernel, arguments_.data(), values, tasks, threads_, ranges);
    if (status != 0) report_failure(launch, status, values);
    if (profile_ != nullptr) {
      const std::chrono::duration<double> time = Clock::now() - start;
      StepProfile& timed = profile_->emplace_back(StepProfile{launch.name, {}, launch.kernel->backend()});
      for (const Origin& origin : launch.origins) timed.ops.push_back(origin.op);
      timed.threads = ranges;
      timed.seconds = time.count();
      timed.tasks = tasks;
      timed.most_threads = Threads{kMaxThreads}.worth(tasks, values[launch.work]);
    }
    launch.kernel->account(values[launch.work]);
  }

  [[noreturn]] void report_failure(const LoadedLaunch& launch, std::int32_t status, const std::int64_t* values) {
    std::string message = executable_.signature_.size_names().in(launch.failures[status - 1]);
    if (launch.bad_index) {
      message += launch.bad_index->describe(*launch.kernel, status, arguments_.data(), values, values[launch.tasks],
                                            values[launch.work]);
    }
    fail_check(launch.origins, message);
  }

  void run(const LoadedRepeat& repeat) {
    Evaluated range(repeat.formulas, *this);
    std::int64_t& var = symbols_.data()[repeat.position];
    for (var = range.data()[repeat.begin]; var < range.data()[repeat.end]; ++var) {
      if (repeat.condition && !holds(*repeat.condition)) break;
      count_toward_interrupt();
      run(repeat.body);
    }
  }

  void run(const LoadedBranch& branch) { run(branch.blocks[holds(branch.condition) ? 0 : 1]); }

  void run(const LoadedLet& let) {
    const auto* value = static_cast<const std::int64_t*>(pointer_to(let.values));
    for (const int position : let.positions) symbols_.data()[position] = *value++;
  }

  void run(const LoadedRequire& require) {
    Evaluated values(require.formulas, *this);
    if (values.data()[require.value] >= 0) return;
    const std::string message = require.step.guard.message + describe(require.symbols, values.data());
    throw Error(require.step.place, executable_.signature_.size_names().in(message));
  }

  void run(const LoadedReserve& reserve) {
    const std::int64_t bytes = std::max<std::int64_t>(Evaluated(reserve.formulas, *this).data()[reserve.bytes], 0);
    Block& block = blocks_[reserve.block];
    if (bytes <= block.bytes) return;
    block = {};
    block = {PooledBlock(acquire_block(bytes)), bytes};
  }

  void run(const SizeOutputs&) {
    if (!size_outputs_) fail("a size of an output depends on the data, so the graph cannot be called with raw buffers");
    Scratch<std::int64_t, 16> found(executable_.found_positions_.size());
    std::ranges::transform(executable_.found_positions_, found.data(),
                           [this](int position) { return symbols_.data()[position]; });
    size_outputs_(found.data());
  }

  const Executable& executable_;
  void* const* buffers_;
  const std::int64_t* values_;
  Threads threads_;
  std::vector<StepProfile>* profile_;
  const OutputSizer& size_outputs_;
  Scratch<char, 4096> workspace_;
  Scratch<void*, 64> arguments_;
  Scratch<std::int64_t, 32> symbols_;
  std::vector<Block> blocks_;
};

Executable::Executable(const Plan& plan, const CompileOptions& options, std::vector<Place> places,
                       std::vector<QuantizedWeight> quantized_weights)
    : signature_(plan, std::move(places)),
      threads_(options.threads),
      pool_(options.pool),
      workspace_bytes_(signature_.program().add(plan.workspace_bytes)),
      call_symbols_(plan.symbols.size()),
      bound_symbols_(plan.bound_symbols.size()),
      block_count_(plan.block_count),
      writes_an_input_(std::ranges::any_of(plan.inputs, &PlanInput::written)),
      quantized_weights_(std::move(quantized_weights)) {
  check_thread_count(threads_);
  const CodeOptions code{options.backend, options.caching, threads_, options.progress};
  kernels_ = compile_launches(plan, launches_in(plan.steps), code);
  memory_ = run_setup(plan, code, {threads_, pool_.get()});
  Loader loader(*this, plan);
  steps_ = loader.load(plan.steps);
  found_positions_ = loader.positions_of(plan.found_symbols);
  std::erase(kernels_, nullptr);
  signature_.seal();
}

void Executable::run(void* const* buffers, const std::int64_t* values, int threads, std::vector<StepProfile>* profile,
                     const OutputSizer& size_outputs) const {
  if (stack_left().value_or(kKernelStackBytes) < kKernelStackBytes)
    return with_stack(kKernelStackBytes, [&] { run(buffers, values, threads, profile, size_outputs); });
  if (threads != 0) check_thread_count(threads);
  Frame(*this, buffers, values, {threads != 0 ? threads : threads_, pool_.get()}, profile, size_outputs).run(steps_);
}

void Executable::wait_for_final_tier() const { finish_kernels(kernels_, {.threads = threads_}); }

}  // namespace tenfuse::jit
