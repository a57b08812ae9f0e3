#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <string>

#include "io/sink.h"
#include "io/source.h"

namespace pullback::logging::detail {

/// A file that grows by whole records, without a buffer that a crash could lose.
class LogFile {
 public:
  /// `flags` are added to those for appending.
  LogFile(std::string path, int flags)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, 0666)) {
    if (descriptor_ < 0) refuse(errno);
  }
  LogFile(const LogFile&) = delete;
  ~LogFile() { ::close(descriptor_); }

  const std::string& path() const { return path_; }
  off_t size() const { return ::lseek(descriptor_, 0, SEEK_END); }

  void truncate(off_t size) {
    if (::ftruncate(descriptor_, size) != 0) refuse(errno);
  }

  void append(std::string_view record) {
    const std::lock_guard lock(mutex_);
    const off_t before = size();
    if (serialize::detail::write_all(descriptor_, record)) return;
    const int cause = errno;
    // Half a record would hide all the later ones.
    [[maybe_unused]] const int status = ::ftruncate(descriptor_, before);
    refuse(cause);
  }

 private:
  [[noreturn]] void refuse(int cause) const {
    fail<FileError>("cannot write {}: {}.", serialize::detail::in_quotes(path_), std::strerror(cause));
  }

  std::string path_;
  int descriptor_;
  std::mutex mutex_;
};

}  // namespace pullback::logging::detail
