#pragma once

#include <chrono>

namespace tenfuse {

inline constexpr std::chrono::milliseconds kInterruptInterval{50};

/// Gives the thread's `InterruptScope` its turn, if that is due. It may throw.
void poll_interrupt();

/// The same for hot paths: only one call in many looks at the clock.
void count_toward_interrupt();

}  // namespace tenfuse
