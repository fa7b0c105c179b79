#pragma once

// Threads for where OpenMP's cannot be used. libgomp waits for ever for the team that a forked child has lost, and ends
// the process if it cannot start a thread.

#include "tenfuse/compile.h"

namespace tenfuse::jit {

/// Whether OpenMP can run a team of this size for this thread.
bool openmp_can_run(int team);

/// As `ThreadPool::run`, on up to `team` threads: the caller's, and as many of our own as can be started.
void run_on_spare_threads(int team, int count, ThreadPool::Task task, void* closure);

}  // namespace tenfuse::jit
