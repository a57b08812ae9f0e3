#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace pullback {

/// The user's innermost call into the library. It becomes a file and a line only when someone reads a message.
struct CallSite {
  const char* op = nullptr;       ///< The op that was called; a string that is never freed.
  const void* address = nullptr;  ///< The call's return address.

  /// `file:line`, or `binary+offset` without debug information.
  std::string location() const;
};

}  // namespace pullback
#pragma GCC visibility pop
