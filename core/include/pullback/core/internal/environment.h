#pragma once

#include <cstdlib>
#include <string_view>

#pragma GCC visibility push(default)
namespace pullback {

/// Whether an environment variable holds anything but `0`.
inline bool is_switched_on(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting && *setting && std::string_view(setting) != "0";
}

}  // namespace pullback
#pragma GCC visibility pop
