#include "jit/threads.h"

#include <atomic>
#include <cstdlib>
#include <thread>

#include "core/fail.h"
#include "jit/cpu_quota.h"
#include "jit/spare_threads.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

// What `#pragma omp parallel` becomes with GCC. LLVM's runtime has these too.
extern "C" {
void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_num();
}

namespace tenfuse {

ThreadPool::~ThreadPool() = default;

namespace jit {
namespace {

/// Rounding, and whether subnormals are flushed to zero.
#if defined(__x86_64__)
unsigned float_mode() { return _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK}; }
void set_float_mode(unsigned mode) { _mm_setcsr(mode); }
#else
unsigned float_mode() {
  std::uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(unsigned mode) { __asm__ volatile("msr fpcr, %0" : : "r"(std::uint64_t{mode})); }
#endif

struct Job {
  ThreadPool::Task task;
  void* closure;
  int count;
  unsigned mode = float_mode();
  /// OpenMP orders the threads anyway; this lets a race detector see it.
  std::atomic<int> handovers = 0;
};

void run_task(void* closure, int index) {
  const Job& job = *static_cast<Job*>(closure);
  const unsigned own_mode = float_mode();
  if (own_mode != job.mode) set_float_mode(job.mode);
  job.task(job.closure, index);
  if (own_mode != job.mode) set_float_mode(own_mode);
}

void run_team_member(void* closure) {
  Job& job = *static_cast<Job*>(closure);
  job.handovers.load(std::memory_order_acquire);
  const int team = omp_get_num_threads();
  for (int index = omp_get_thread_num(); index < job.count; index += team) run_task(closure, index);
  job.handovers.fetch_add(1, std::memory_order_release);
}

const int kProcessors = static_cast<int>(std::thread::hardware_concurrency());

/// OpenMP follows the affinity, but not a container's quota, past which spinning threads stall the whole process.
int default_threads() {
  static const int kQuota = std::getenv("OMP_NUM_THREADS") != nullptr ? kMaxThreads : cpu_quota().value_or(kMaxThreads);
  return std::min(omp_get_max_threads(), kQuota);
}

}  // namespace

int Threads::available() const {
  if (limit > 0) return limit;
  return std::clamp(pool != nullptr ? pool->size() : default_threads(), 1, kMaxThreads);
}

void Threads::run(int count, ThreadPool::Task task, void* closure) const {
  Job job{task, closure, count};
  if (pool != nullptr) return pool->run(count, run_task, &job);
  // The team is the same whatever the count: libgomp ends the threads that a smaller team leaves out.
  const int team = std::min(available(), std::max(kProcessors, omp_get_max_threads()));
  if (!openmp_can_run(team)) return run_on_spare_threads(team, count, run_task, &job);
  job.handovers.store(0, std::memory_order_release);
  GOMP_parallel(run_team_member, &job, team, 0);
  job.handovers.load(std::memory_order_acquire);
}

void check_thread_count(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    fail("the number of threads must be from 1 to {}, or 0 for all; found {}", kMaxThreads, threads);
  }
}

}  // namespace jit
}  // namespace tenfuse
