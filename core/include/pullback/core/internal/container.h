#pragma once

#include <cstddef>
#include <string>

/// What the process's control groups, of version 1 or 2, allow it. `root` stands for `/`, for tests.
namespace pullback::container {

/// In bytes; `SIZE_MAX` if there is none.
size_t memory_limit(const std::string& root = "");
/// The CPU quota in cores, rounded up; `INT_MAX` if there is none.
int cpu_limit(const std::string& root = "");

}  // namespace pullback::container
