#include "jit/cpu_quota.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <string>

namespace tenfuse::jit {
namespace {

constexpr double kNoQuota = std::numeric_limits<int>::max();

/// Version 2 writes "max" where there is no limit, and version 1 writes -1.
double quota_in(const std::filesystem::path& group, bool is_version_2) {
  double time = 0;
  double period = 0;
  if (is_version_2) {
    std::ifstream(group / "cpu.max") >> time >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : kNoQuota;
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& root) {
  double least = kNoQuota;
  std::ifstream lines(membership);
  for (std::string number, controllers, path;
       std::getline(lines, number, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Every group on the path sets a limit. A container sees its own as the root, whatever the path says.
    std::filesystem::path group = is_version_2 ? root : root / "cpu";
    least = std::min(least, quota_in(group, is_version_2));
    for (const std::filesystem::path& name : std::filesystem::path(path).relative_path())
      least = std::min(least, quota_in(group /= name, is_version_2));
  }
  return least < kNoQuota ? std::optional(static_cast<int>(std::ceil(least))) : std::nullopt;
}

}  // namespace tenfuse::jit
