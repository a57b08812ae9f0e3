#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>

namespace testing {

/// Collects what the process writes to standard error, where the log goes, while it lives.
class StandardError {
 public:
  StandardError() { ::dup2(::fileno(file_), STDERR_FILENO); }
  StandardError(const StandardError&) = delete;
  ~StandardError() {
    ::dup2(original_, STDERR_FILENO);
    ::close(original_);
    std::fclose(file_);
  }

  std::string text() const {
    std::string text(::lseek(STDERR_FILENO, 0, SEEK_CUR), '\0');
    return ::pread(STDERR_FILENO, text.data(), text.size(), 0) < 0 ? "" : text;
  }

 private:
  std::FILE* file_ = std::tmpfile();
  int original_ = ::dup(STDERR_FILENO);
};

}  // namespace testing
