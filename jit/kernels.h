#pragma once

// Kernels as code for this machine, on any back end.

#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "jit/code.h"
#include "jit/threads.h"
#include "loops/interpreter.h"
#include "loops/linear.h"

namespace tenfuse::jit {

struct CodeOptions {
  Backend backend = Backend::llvm;
  Caching caching = Caching::off;
  /// The threads that compile; 0 for all.
  int threads = 0;
  ProgressHandler progress;
};

/// Callable from many threads, also while LLVM's code takes over from asmjit's. Both are freed with it.
class CompiledKernel : public std::enable_shared_from_this<CompiledKernel> {
 public:
  /// Does what is quick: the cache and asmjit.
  CompiledKernel(const Kernel& kernel, const CodeOptions& options);

  /// Until `finish`, there is no code.
  bool needs_llvm() const { return entry_.load() == nullptr && !interpreter_; }
  /// Brings the kernel to its final tier.
  void finish();
  /// Whether that may take a noticeable part of a second.
  bool is_slow_to_finish() const { return !is_final_ && compile_cycles_ > kNoticeableCycles; }

  /// As `KernelFunction`.
  std::int32_t operator()(void* const* buffers, const std::int64_t* symbols, std::int64_t begin,
                          std::int64_t end) const {
    const KernelFunction entry = entry_.load(std::memory_order_acquire);
    return entry != nullptr ? entry(buffers, symbols, begin, end) : (*interpreter_)(buffers, symbols, begin, end);
  }

  /// Tells the kernel of a call's work. Once that adds up to the cost of a compile, LLVM starts in the background.
  void account(std::int64_t cycles) {
    if (!is_final_.load(std::memory_order_relaxed)) spend(cycles);
  }

  /// Whose code runs now.
  Backend backend() const;

 private:
  static constexpr std::int64_t kNoticeableCycles = 100'000'000;

  void spend(std::int64_t cycles);
  void take_over(Code code);

  std::atomic<KernelFunction> entry_ = nullptr;
  std::atomic<bool> is_final_ = true;
  std::atomic<std::int64_t> spent_ = 0;
  std::int64_t compile_cycles_ = 0;
  std::optional<Interpreter> interpreter_;
  /// Calls may still be running it after LLVM's code has taken over.
  Code first_tier_;

  /// Guards the rest, and is taken only within a `CompileScope`.
  std::mutex mutex_;
  Caching caching_;
  linear::Function source_;
  Code final_tier_;
};

using CompiledKernels = std::vector<std::shared_ptr<CompiledKernel>>;

/// Compiles in parallel.
CompiledKernels compile_kernels(std::span<const Kernel> kernels, const CodeOptions& options = {});

/// Calls `finish` on each, in parallel.
void finish_kernels(const CompiledKernels& kernels, const CodeOptions& options = {});

/// Runs the tasks from 0 to `tasks` in `ranges` contiguous ranges, and returns as `KernelFunction` does.
std::int32_t run_kernel(const CompiledKernel& kernel, void* const* buffers, const std::int64_t* symbols,
                        std::int64_t tasks, const Threads& threads, int ranges);

inline std::int32_t run_kernel(const CompiledKernel& kernel, void* const* buffers, const std::int64_t* symbols,
                               std::int64_t tasks = 1, const Threads& threads = {}) {
  const auto ranges = static_cast<int>(std::min<std::int64_t>(tasks, threads.available()));
  return run_kernel(kernel, buffers, symbols, tasks, threads, ranges);
}

}  // namespace tenfuse::jit
