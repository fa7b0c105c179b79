#include "jit/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

namespace tenfuse {
namespace {

/// The quota in a tree of these files, of which "self" lists the process's groups.
std::optional<int> quota_among(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "tenfuse-groups-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const std::optional<int> quota = jit::cpu_quota(root / "self", root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsRoundedUp) {
  EXPECT_EQ(quota_among({{"self", "0::/"}, {"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_among({{"self", "0::/"}, {"cpu.max", "10000 100000"}}), 1);
}

TEST(CpuQuota, IsTheLeastOnThePath) {
  EXPECT_EQ(quota_among({{"self", "0::/pods/a/b"},
                         {"pods/cpu.max", "800000 100000"},
                         {"pods/a/cpu.max", "400000 100000"},
                         {"pods/a/b/cpu.max", "max 100000"}}),
            4);
}

TEST(CpuQuota, ContainerOfVersion1SeesItsGroupAsTheRoot) {
  EXPECT_EQ(quota_among({{"self", "5:cpuset:/docker/1\n4:cpu,cpuacct:/docker/1\n0::/"},
                         {"cpu/cpu.cfs_quota_us", "100000"},
                         {"cpu/cpu.cfs_period_us", "50000"}}),
            2);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_among({}), std::nullopt);
  EXPECT_EQ(quota_among({{"self", "0::/"}, {"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_among({{"self", "1:cpu:/"}, {"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace tenfuse
