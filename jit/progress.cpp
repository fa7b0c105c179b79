#include "tenfuse/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>

namespace tenfuse {
namespace {

constexpr const char* kEraseLine = "\33[K";

bool is_terminal() { return ::isatty(STDERR_FILENO) != 0; }

class ProgressLine {
 public:
  explicit ProgressLine(double quiet_seconds) : quiet_(quiet_seconds) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_shown_) end_progress();
  }

  void show(std::string_view stage, int done, int total) {
    if (Clock::now() - begin_ < quiet_) return;
    is_shown_ = true;
    const std::string count = total > 1 ? fmt::format(" {}/{}", done, total) : "";
    std::fputs(fmt::format("{}tenfuse: {}{}\r", kEraseLine, stage, count).c_str(), stderr);
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point begin_ = Clock::now();
  std::chrono::duration<double> quiet_;
  bool is_shown_ = false;
};

}  // namespace

ProgressHandler terminal_progress(double quiet_seconds) {
  if (!is_terminal()) return nullptr;
  return std::bind_front(&ProgressLine::show, std::make_shared<ProgressLine>(quiet_seconds));
}

void end_progress() {
  if (is_terminal()) std::fputs(kEraseLine, stderr);
}

}  // namespace tenfuse
