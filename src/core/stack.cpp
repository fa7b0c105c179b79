#include "core/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <exception>
#include <utility>

#include "core/fail.h"

namespace tenfuse {
namespace {

struct StackBounds {
  std::uintptr_t lowest = 0;
  std::size_t bytes = 0;
};

constinit thread_local StackBounds current_stack;

StackBounds stack_of_this_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {.lowest = 1};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(lowest), bytes};
}

struct StackJob {
  const std::function<void()>& work;
  std::exception_ptr error;
};

constinit thread_local StackJob* current_job = nullptr;

void run_current_job() {
  StackJob& job = *current_job;
  try {
    job.work();
  } catch (...) {
    job.error = std::current_exception();
  }
}

}  // namespace

std::optional<std::size_t> stack_left() {
  if (current_stack.lowest == 0) current_stack = stack_of_this_thread();
  const std::size_t left = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - current_stack.lowest;
  return left <= current_stack.bytes ? std::optional(left) : std::nullopt;
}

void with_stack(std::size_t bytes, const std::function<void()>& work) {
  if (stack_left().value_or(0) >= bytes) return work();
  // Twice as much, so that the work does not move again at once.
  const std::size_t room = 2 * bytes;
  constexpr std::size_t kGuardBytes = 64 * 1024;
  void* mapped =
      mmap(nullptr, kGuardBytes + room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED) fail("out of memory: cannot allocate a stack of {} bytes", room);
  mprotect(mapped, kGuardBytes, PROT_NONE);
  char* lowest = static_cast<char*>(mapped) + kGuardBytes;

  StackJob job{work};
  current_job = &job;
  const StackBounds outer = std::exchange(current_stack, {reinterpret_cast<std::uintptr_t>(lowest), room});
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = lowest, .ss_size = room};
  callee.uc_link = &caller;
  makecontext(&callee, run_current_job, 0);
  swapcontext(&caller, &callee);
  current_stack = outer;
  current_job = nullptr;
  munmap(mapped, kGuardBytes + room);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tenfuse
