#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace pullback {

/// One frame of the user's stack.
struct SourceLine {
  std::string file;  ///< Without debug information, `binary+offset`.
  int line = 0;      ///< Without debug information, zero.
  std::string function;

  /// `file:line`, without the file's folders.
  std::string location() const;
};

}  // namespace pullback
#pragma GCC visibility pop
