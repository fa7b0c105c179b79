#include "jit/kernels.h"

#include <future>

#include "codegen/asmjit/emit.h"
#include "codegen/native.h"
#include "codegen/spare_memory.h"
#include "core/interrupt.h"
#include "core/stack.h"
#include "jit/cache.h"
#include "jit/process.h"
#include "tenfuse/interrupt.h"

namespace tenfuse::jit {
namespace {

/// Setting LLVM up for a target costs as much as a small compile, so compilers wait here between uses.
std::vector<std::unique_ptr<codegen::NativeCompiler>>& idle_compilers() {
  static auto& compilers = *new std::vector<std::unique_ptr<codegen::NativeCompiler>>;
  return compilers;
}

std::string compile_with_llvm(const linear::Function& function) {
  codegen::require_spare_memory({&function, 1});
  std::unique_ptr<codegen::NativeCompiler> compiler;
  if (const std::scoped_lock lock(process_mutex()); !idle_compilers().empty()) {
    compiler = std::move(idle_compilers().back());
    idle_compilers().pop_back();
  }
  if (!compiler) compiler = std::make_unique<codegen::NativeCompiler>(Target::host(), codegen::host_cpu());
  std::string object = compiler->object(function);
  const std::scoped_lock lock(process_mutex());
  idle_compilers().push_back(std::move(compiler));
  return object;
}

/// A tile that was sized for AVX-512's registers does not fit those that asmjit uses.
bool spills_on_asmjit(const linear::Local& local) {
  constexpr std::int64_t kAvx2TileBytes = 12 * 32;
  return local.is_tile && local.elements * size_of(local.dtype) > kAvx2TileBytes;
}

/// Calls `work` on each index, on threads that live only for this: OpenMP's would spin beside them, and a forked
/// child has none.
void for_each_in_parallel(int count, int threads, const std::function<void(int)>& work,
                          const std::function<void(int done)>& report) {
  struct Cancelled {};
  std::atomic<int> next = 0;
  std::atomic<int> done = 0;
  std::atomic<bool> is_cancelled = false;
  std::vector<std::exception_ptr> errors(count);
  const auto run = [&](bool reports) {
    for (int index = next++; index < count; index = next++) {
      try {
        if (reports) report(done);
        poll_interrupt();
        with_stack(kCompilerStackBytes, [&] { work(index); });
        ++done;
      } catch (const Cancelled&) {
        return;
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
        if (reports) is_cancelled = true;
      }
    }
  };
  const auto help = [&] {
    const InterruptScope scope([&] {
      if (is_cancelled) throw Cancelled{};
    });
    run(false);
  };
  std::vector<std::future<void>> helpers;
  try {
    while (std::ssize(helpers) + 1 < std::min(count, Threads{threads}.available()))
      helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
  }
  run(true);
  try {
    for (const std::future<void>& helper : helpers) {
      while (helper.wait_for(kInterruptInterval) != std::future_status::ready) poll_interrupt();
    }
  } catch (...) {
    is_cancelled = true;
    throw;
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  if (count > 0) report(count);
}

std::function<void(int)> reporter(const CodeOptions& options, std::string_view stage, int total) {
  return [&options, stage, total](int done) {
    if (options.progress) options.progress(stage, done, total);
  };
}

}  // namespace

CompiledKernel::CompiledKernel(const Kernel& kernel, const CodeOptions& options) : caching_(options.caching) {
  const CompileScope scope;
  if (options.backend == Backend::interp) {
    interpreter_.emplace(kernel);
    return;
  }
  const Target host = Target::host();
  source_ = linear::linearize(kernel, host.lanes());
  for (linear::ExternalCall& call : source_.calls) call.routine = {address_of(call.routine)};
  const auto start_on_asmjit = [&] {
    if (host.instruction_set == InstructionSet::neon) return false;
    const auto bytes = host.lanes() == codegen::kX86Lanes
                           ? codegen::emit_x86(source_)
                           : codegen::emit_x86(linear::linearize(kernel, codegen::kX86Lanes));
    if (bytes) first_tier_ = map_code(*bytes);
    entry_ = first_tier_.entry;
    return bytes.has_value();
  };
  if (options.backend == Backend::asmjit && start_on_asmjit()) {
    source_ = {};
    return;
  }
  if (const auto object = find_in_cache(source_, caching_)) {
    codegen::require_spare_memory({}, object->size());
    take_over(link_object(*object));
    return;
  }
  if (options.backend == Backend::tiered && std::ranges::none_of(source_.locals, spills_on_asmjit)) start_on_asmjit();
  is_final_ = false;
  constexpr std::int64_t kCyclesPerCompile = 3'000'000;
  constexpr std::int64_t kCyclesPerInstruction = 30'000;
  compile_cycles_ = kCyclesPerCompile + kCyclesPerInstruction * std::ssize(source_.instructions);
  // The background compiler must not read, or be the last to hold, the caller's memory.
  for (Tensor& table : source_.constants) {
    const Tensor borrowed = std::exchange(table, Tensor::empty(table.dtype(), table.sizes()));
    table.copy_from(borrowed);
  }
}

void CompiledKernel::finish() {
  const CompileScope scope;
  const std::scoped_lock lock(mutex_);
  if (is_final_) return;
  const std::string object = compile_with_llvm(source_);
  Code code = link_object(object);
  add_to_cache(source_, object, caching_);
  take_over(std::move(code));
}

void CompiledKernel::take_over(Code code) {
  final_tier_ = std::move(code);
  source_ = {};
  entry_.store(final_tier_.entry, std::memory_order_release);
  is_final_ = true;
}

/// Threads may lose each other's counts, and the request may come again; neither matters.
void CompiledKernel::spend(std::int64_t cycles) {
  constexpr std::int64_t kCyclesPerCall = 300;
  // A forked child, or a compile that failed, needs another request.
  constexpr std::int64_t kPatience = 100;
  const std::int64_t spent =
      spent_.load(std::memory_order_relaxed) + std::min(cycles, compile_cycles_ / 2) + kCyclesPerCall;
  spent_.store(spent < compile_cycles_ ? spent : -kPatience * compile_cycles_, std::memory_order_relaxed);
  if (spent < compile_cycles_) return;
  run_in_background([weak = weak_from_this()] {
    if (const auto kernel = weak.lock()) with_stack(kCompilerStackBytes, [&] { kernel->finish(); });
  });
}

Backend CompiledKernel::backend() const {
  if (interpreter_) return Backend::interp;
  return entry_ == first_tier_.entry ? Backend::asmjit : Backend::llvm;
}

CompiledKernels compile_kernels(std::span<const Kernel> kernels, const CodeOptions& options) {
  const auto count = static_cast<int>(kernels.size());
  CompiledKernels compiled(count);
  // Starting a thread takes as long as a few small kernels.
  constexpr int kWorthThreads = 4;
  for_each_in_parallel(
      count, count < kWorthThreads ? 1 : options.threads,
      [&](int k) { compiled[k] = std::make_shared<CompiledKernel>(kernels[k], options); },
      reporter(options, "generating code", count));
  CompiledKernels slow;
  std::ranges::copy_if(compiled, std::back_inserter(slow), &CompiledKernel::needs_llvm);
  finish_kernels(slow, options);
  return compiled;
}

void finish_kernels(const CompiledKernels& kernels, const CodeOptions& options) {
  const auto count = static_cast<int>(kernels.size());
  const auto finish = [&](int k) {
    if (!kernels[k]->is_slow_to_finish()) return kernels[k]->finish();
    // Nothing can stop LLVM.
    run_abandonably([kernel = kernels[k]] { with_stack(kCompilerStackBytes, [&] { kernel->finish(); }); });
  };
  for_each_in_parallel(count, options.threads, finish, reporter(options, "compiling with LLVM", count));
}

std::int32_t run_kernel(const CompiledKernel& kernel, void* const* buffers, const std::int64_t* symbols,
                        std::int64_t tasks, const Threads& threads, int ranges) {
  if (ranges <= 1) return tasks > 0 ? kernel(buffers, symbols, 0, tasks) : 0;
  std::atomic<std::int32_t> status = 0;
  std::atomic_flag has_thrown;
  std::exception_ptr error;
  auto run_range = [&](int index) {
    const auto start = [&](int k) { return tasks / ranges * k + std::min<std::int64_t>(k, tasks % ranges); };
    try {
      if (const std::int32_t failure = kernel(buffers, symbols, start(index), start(index + 1))) status = failure;
    } catch (...) {
      // Only the interpreter throws.
      if (!has_thrown.test_and_set()) error = std::current_exception();
    }
  };
  threads.run(
      ranges, [](void* closure, int index) { (*static_cast<decltype(run_range)*>(closure))(index); }, &run_range);
  if (error) std::rethrow_exception(error);
  return status;
}

}  // namespace tenfuse::jit
