#include "core/interrupt.h"

#include <utility>

#include "tenfuse/interrupt.h"

namespace tenfuse {
namespace {

constinit thread_local InterruptScope* current_scope = nullptr;
constinit thread_local unsigned counted = 0;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current_scope, this)) {}

InterruptScope::~InterruptScope() { current_scope = outer_; }

void poll_interrupt() {
  if (current_scope == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - current_scope->last_ < kInterruptInterval) return;
  current_scope->last_ = now;
  current_scope->check_();
}

void count_toward_interrupt() {
  constexpr unsigned kCallsPerLook = 256;
  if (++counted % kCallsPerLook == 0) poll_interrupt();
}

}  // namespace tenfuse
