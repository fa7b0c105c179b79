#pragma once

#include <filesystem>
#include <optional>

namespace tenfuse::jit {

/// The processors' worth of time that the process's control groups allow, rounded up; or nothing if there is no limit.
/// `membership` is in the form of /proc/self/cgroup, and `root` is where the groups are mounted.
std::optional<int> cpu_quota(const std::filesystem::path& membership = "/proc/self/cgroup",
                             const std::filesystem::path& root = "/sys/fs/cgroup");

}  // namespace tenfuse::jit
