#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

namespace tenfuse::test {

/// A sanitizer's `new` ends the process instead of throwing.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kCanCapMemory = false;
#else
inline constexpr bool kCanCapMemory = true;
#endif

/// From now on, this process can map only so much more.
inline void cap_memory(rlim_t spare_mebibytes) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * ::getpagesize() + (spare_mebibytes << 20U);
  const rlimit limit{bytes, bytes};
  ::setrlimit(RLIMIT_AS, &limit);
}

}  // namespace tenfuse::test
