#pragma once

// The JIT's process-wide state, the pools and the background compiler, must survive `fork` and `exit`.

#include <functional>
#include <mutex>

namespace tenfuse::jit {

/// Guards short work on process-wide state. No thread holds it across a `fork`.
std::mutex& process_mutex();

/// Whether this process may have been forked from one that had threads. OpenMP would wait for those for ever.
bool lost_its_threads();

/// Held around every use of LLVM, which has locks of its own: `fork` waits until no thread holds one. Scopes may nest.
class CompileScope {
 public:
  CompileScope();
  CompileScope(const CompileScope&) = delete;
  CompileScope& operator=(const CompileScope&) = delete;
  ~CompileScope();
};

/// Runs `job` later on another thread, within a `CompileScope`; or never, if the process exits or can start no thread.
/// `exit` waits for the job that is running.
void run_in_background(std::function<void()> job) noexcept;

/// Runs `job` on a thread of its own and waits, or on this one if none can be started. An interrupt ends the wait and
/// leaves the job to finish, so it must own all that it uses. `exit` waits for it.
void run_abandonably(std::function<void()> job);

}  // namespace tenfuse::jit
