#include "pullback/core/internal/container.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <vector>

namespace pullback::container {
namespace {

// The folders of the process's group and of those above it, whose limits hold too. Inside a container some of them do
// not exist, and the last is the container's own.
std::vector<std::string> folders_of(const std::string& controller, const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, names, path; getline(groups, id, ':') && getline(groups, names, ':') && getline(groups, path);) {
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos) continue;
    for (path += '/'; !path.empty();) {
      path.erase(path.rfind('/'));
      folders.push_back(root + "/sys/fs/cgroup/" + names + path + "/");
    }
  }
  return folders;
}

std::ifstream open(const std::string& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

}  // namespace

size_t memory_limit(const std::string& root) {
  size_t least = SIZE_MAX;
  for (const std::string& folder : folders_of("memory", root))
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"})
      if (size_t bytes = 0; open(folder + name) >> bytes) least = std::min(least, bytes);
  return least;
}

int cpu_limit(const std::string& root) {
  int64_t least = INT_MAX;
  for (const std::string& folder : folders_of("cpu", root)) {
    int64_t quota = 0, period = 0;
    const bool is_set = open(folder + "cpu.max") >> quota >> period ||
                        (open(folder + "cpu.cfs_quota_us") >> quota && open(folder + "cpu.cfs_period_us") >> period);
    if (is_set && quota > 0 && period > 0) least = std::min(least, (quota + period - 1) / period);
  }
  return static_cast<int>(least);
}

}  // namespace pullback::container
