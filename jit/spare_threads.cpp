#include "jit/spare_threads.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "jit/process.h"

namespace tenfuse::jit {
namespace {

/// The stack that libgomp gives a thread, or 0 for the system's default.
std::size_t openmp_stack_bytes() {
  const char* text = std::getenv("OMP_STACKSIZE");
  if (text == nullptr) text = std::getenv("GOMP_STACKSIZE");
  if (text == nullptr) return 0;
  char* unit = nullptr;
  const std::size_t count = std::strtoull(text, &unit, 10);
  while (*unit == ' ') ++unit;
  const std::size_t power = std::string_view("bkmg").find(static_cast<char>(std::tolower(*unit)));
  return count << (10 * (power == std::string_view::npos ? 1 : power));
}

bool can_start_threads(int count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (const std::size_t bytes = openmp_stack_bytes()) pthread_attr_setstacksize(&attributes, bytes);
  std::mutex held;
  std::unique_lock lock(held);
  const auto wait = [](void* mutex) -> void* {
    const std::scoped_lock turn(*static_cast<std::mutex*>(mutex));
    return nullptr;
  };
  std::vector<pthread_t> threads(count);
  int started = 0;
  while (started < count && pthread_create(&threads[started], &attributes, wait, &held) == 0) ++started;
  lock.unlock();
  for (int k = 0; k < started; ++k) pthread_join(threads[k], nullptr);
  pthread_attr_destroy(&attributes);
  return started == count;
}

/// The next step usually follows within microseconds, so a thread spins before it sleeps.
void wait_while(const std::atomic<int>& value, int old) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value.load(std::memory_order_acquire) == old && std::chrono::steady_clock::now() < patience) {
  }
  value.wait(old, std::memory_order_acquire);
}

/// It is never destroyed, and its threads never end.
class SparePool {
 public:
  const pid_t process = getpid();

  /// Returns false, having done nothing, if another call has the threads.
  bool run(int team, int count, ThreadPool::Task task, void* closure) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    grow(team - 1);
    job_ = {task, closure, count, std::min(team, workers_ + 1)};
    busy_ = workers_;
    ++round_;
    round_.notify_all();
    take_share(0);
    while (const int busy = busy_.load(std::memory_order_acquire)) wait_while(busy_, busy);
    return true;
  }

 private:
  struct Job {
    ThreadPool::Task task;
    void* closure;
    int count;
    int team;
  };

  void grow(int workers) {
    try {
      for (; workers_ < workers && can_grow_; ++workers_)
        std::thread([this, member = workers_ + 1, round = round_.load()] { serve(member, round); }).detach();
    } catch (const std::exception&) {
      can_grow_ = false;
    }
  }

  void take_share(int member) const {
    for (int index = member; member < job_.team && index < job_.count; index += job_.team)
      job_.task(job_.closure, index);
  }

  [[noreturn]] void serve(int member, int round) {
    for (;;) {
      wait_while(round_, round);
      round = round_;
      take_share(member);
      if (--busy_ == 0) busy_.notify_one();
    }
  }

  std::mutex mutex_;
  int workers_ = 0;
  bool can_grow_ = true;
  Job job_{};
  std::atomic<int> round_ = 0;
  std::atomic<int> busy_ = 0;
};

SparePool& spare_pool() {
  static constinit SparePool* pool = nullptr;
  const std::scoped_lock lock(process_mutex());
  // A forked child has the pool and none of its threads.
  if (pool == nullptr || pool->process != getpid()) pool = new SparePool;
  return *pool;
}

}  // namespace

bool openmp_can_run(int team) {
  static constinit thread_local int largest_team = 1;
  static constinit thread_local bool lacked_room = false;
  if (lost_its_threads()) return false;
  if (team <= largest_team) return true;
  lacked_room = lacked_room || !can_start_threads(team - largest_team);
  if (!lacked_room) largest_team = team;
  return !lacked_room;
}

void run_on_spare_threads(int team, int count, ThreadPool::Task task, void* closure) {
  if (spare_pool().run(team, count, task, closure)) return;
  for (int index = 0; index < count; ++index) task(closure, index);
}

}  // namespace tenfuse::jit
