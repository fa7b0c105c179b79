#include "jit/process.h"

#include <pthread.h>
#include <sys/single_threaded.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <future>
#include <memory>
#include <sstream>
#include <thread>
#include <utility>

#include "core/interrupt.h"

namespace tenfuse::jit {
namespace {

struct Compiles {
  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  int forks_waiting = 0;

  std::deque<std::function<void()>> jobs;
  bool has_worker = false;
  int abandonable = 0;
  bool exiting = false;
};

constinit std::mutex short_work_mutex;
constinit std::atomic<bool> threads_were_lost = false;
/// Never destroyed, since other threads may outlive the static objects.
constinit std::atomic<Compiles*> shared_compiles = nullptr;
constinit thread_local int scope_depth = 0;

Compiles& compiles() {
  if (Compiles* known = shared_compiles.load(std::memory_order_acquire)) return *known;
  const std::scoped_lock lock(short_work_mutex);
  if (shared_compiles == nullptr) shared_compiles = new Compiles;
  return *shared_compiles;
}

void before_fork() {
  Compiles& state = compiles();
  std::unique_lock lock(state.mutex);
  ++state.forks_waiting;
  state.changed.wait(lock, [&] { return state.running == 0; });
  --state.forks_waiting;
  lock.release();
  short_work_mutex.lock();
}

void after_fork_in_parent() {
  short_work_mutex.unlock();
  compiles().changed.notify_all();
  compiles().mutex.unlock();
}

void after_fork_in_child() {
  short_work_mutex.unlock();
  if (__libc_single_threaded == 0) threads_were_lost = true;
  Compiles& state = compiles();
  // The condition variable remembers waiters that this process does not have.
  std::construct_at(&state.changed);
  state.forks_waiting = 0;
  state.has_worker = false;
  state.abandonable = 0;
  state.mutex.unlock();
}

/// Whether this process was forked, with no `exec` since, and it or its parent has had threads.
bool may_have_lost_threads() {
  constexpr unsigned kForkedWithNoExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  for (int k = 0; k < kFieldsBeforeFlags; ++k) fields >> status;
  unsigned flags = 0;
  return fields >> flags && (flags & kForkedWithNoExec) != 0 && __libc_single_threaded == 0;
}

// The fork may have come before this library was loaded.
[[maybe_unused]] const bool kLoadedAfterFork = threads_were_lost = may_have_lost_threads();

// At load, because another library may start OpenMP's threads and fork before our first call.
[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

void work_in_background() {
  Compiles& state = compiles();
  while (true) {
    const CompileScope scope;
    std::unique_lock lock(state.mutex);
    if (state.jobs.empty() || state.exiting) {
      state.has_worker = false;
      return;
    }
    const std::function<void()> job = std::move(state.jobs.front());
    state.jobs.pop_front();
    lock.unlock();
    try {
      job();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): callers keep the code that they have.
    }
  }
}

void stop_background(void* /*unused*/) {
  Compiles* state = shared_compiles.load(std::memory_order_acquire);
  // LLVM itself exits on a fatal error.
  if (state == nullptr || scope_depth > 0) return;
  std::unique_lock lock(state->mutex);
  state->exiting = true;
  state->changed.wait(lock, [&] { return !state->has_worker && state->abandonable == 0; });
}

}  // namespace

std::mutex& process_mutex() { return short_work_mutex; }

bool lost_its_threads() { return threads_were_lost.load(std::memory_order_relaxed); }

CompileScope::CompileScope() {
  Compiles& state = compiles();
  if (scope_depth++ > 0) return;
  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] { return state.forks_waiting == 0; });
  ++state.running;
}

CompileScope::~CompileScope() {
  if (--scope_depth > 0) return;
  Compiles& state = compiles();
  const std::scoped_lock lock(state.mutex);
  --state.running;
  state.changed.notify_all();
}

void run_in_background(std::function<void()> job) noexcept try {
  Compiles& state = compiles();
  const std::scoped_lock lock(state.mutex);
  if (state.exiting) return;
  if (!state.has_worker) std::thread(work_in_background).detach();
  state.has_worker = true;
  state.jobs.push_back(std::move(job));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a job is never essential.
}

void run_abandonably(std::function<void()> job) {
  Compiles& state = compiles();
  auto task = std::make_shared<std::packaged_task<void()>>(std::move(job));
  std::future<void> done = task->get_future();
  try {
    const std::scoped_lock lock(state.mutex);
    std::thread([&state, task]() mutable {
      (*std::exchange(task, nullptr))();
      const std::scoped_lock ending(state.mutex);
      --state.abandonable;
      state.changed.notify_all();
    }).detach();
    ++state.abandonable;
  } catch (const std::system_error&) {
    (*task)();
  }
  task = nullptr;
  while (done.wait_for(kInterruptInterval) != std::future_status::ready) poll_interrupt();
  done.get();
}

}  // namespace tenfuse::jit

// The background compiler must stop before any of LLVM's static objects is destroyed, and LLVM makes some of those in
// the middle of a compile. Exit handlers run in reverse order, so the linker sends each registration here (--wrap), and
// we register our handler again behind it.
extern "C" {

int __real___cxa_atexit(void (*destructor)(void*), void* object, void* library);

int __wrap___cxa_atexit(void (*destructor)(void*), void* object, void* library) {
  const int status = __real___cxa_atexit(destructor, object, library);
  return status != 0 ? status : __real___cxa_atexit(tenfuse::jit::stop_background, nullptr, library);
}
}
