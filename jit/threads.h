#pragma once

#include <algorithm>
#include <cstdint>

#include "lower/plan.h"
#include "tenfuse/compile.h"

namespace tenfuse::jit {

inline constexpr int kMaxThreads = 1024;
/// What a kernel's locals and spills may take, and the frames around it.
inline constexpr std::size_t kKernelStackBytes = 160 * 1024;

/// The threads that a call may use.
struct Threads {
  /// 0 for all those of the pool.
  int limit = 1;
  /// Null for OpenMP.
  ThreadPool* pool = nullptr;

  int available() const;
  /// How many are worth waking for so many cycles of work.
  int worth(std::int64_t tasks, std::int64_t work) const {
    const std::int64_t wanted = std::min(tasks, work / kWorkPerThread);
    return wanted < 2 ? 1 : static_cast<int>(std::min<std::int64_t>(wanted, available()));
  }
  /// As `ThreadPool::run`. The tasks run in the caller's floating-point mode.
  void run(int count, ThreadPool::Task task, void* closure) const;
};

/// Throws `Error` for a number that no caller can mean.
void check_thread_count(int threads);

}  // namespace tenfuse::jit
