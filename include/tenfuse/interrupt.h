#pragma once

#include <chrono>
#include <functional>

#include "tenfuse/export.h"

namespace tenfuse {

/// While it lives, loading and compiling on this thread call `check` some twenty times a second. What that throws ends
/// the work and reaches its caller; a graph that a pass was changing is then of no use.
class TENFUSE_API InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void poll_interrupt();
  std::function<void()> check_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  InterruptScope* outer_;
};

}  // namespace tenfuse
