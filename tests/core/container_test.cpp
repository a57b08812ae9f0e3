#include "pullback/core/internal/container.h"

#include <cstdint>

#include "support/catch.h"
#include "support/folder.h"

using namespace pullback;

TEST_CASE("a container's limits are the least of its group's and of those above") {
  const testing::Folder root;
  const auto put = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  CHECK(container::memory_limit(root / "") == SIZE_MAX);
  put("proc/self/cgroup", "0::/jobs/one\n");
  put("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  put("sys/fs/cgroup/jobs/memory.max", "3000\n");
  CHECK(container::memory_limit(root / "") == 3000);
  put("sys/fs/cgroup/jobs/one/cpu.max", "250000 100000\n");
  put("sys/fs/cgroup/jobs/cpu.max", "max 100000\n");
  CHECK(container::cpu_limit(root / "") == 3);
  put("proc/self/cgroup", "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n");
  CHECK(container::memory_limit(root / "") == 2000);
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  CHECK(container::cpu_limit(root / "") == 1);
}
