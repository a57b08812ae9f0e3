#include "io/sink.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <ostream>

#include "io/source.h"

namespace pullback::serialize::detail {
namespace {

// Ends in a slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

// The file to replace, so that a symbolic link stays one.
std::string behind_links(std::string path) {
  char target[PATH_MAX];
  for (int depth = 0; depth < 40; ++depth) {
    const ssize_t length = ::readlink(path.c_str(), target, sizeof target);
    if (length <= 0) break;
    path = (target[0] == '/' ? "" : folder_of(path)) + std::string(target, length);
  }
  return path;
}

std::string path_of(int descriptor) { return message("/proc/self/fd/{}", descriptor); }

// A file without a name leaves nothing behind if the process is killed. Not every system can make one, or name it
// later.
int open_unnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  const int descriptor = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0 || ::access(path_of(descriptor).c_str(), F_OK) == 0) return descriptor;
  ::close(descriptor);
#endif
  return -1;
}

}  // namespace

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

void write_stream(std::ostream& stream, FunctionRef<void(Sink)> produce) {
  const auto check = [&] {
    PULLBACK_CHECK(!stream.fail(), FileError, "the stream has failed. Was its file opened, and has the disk room?");
  };
  produce([&](std::string_view bytes) {
    stream.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    check();
  });
  stream.flush();
  check();
}

AtomicFile::AtomicFile(const std::string& path)
    : path_(path), target_(behind_links(path)), folder_(folder_of(target_)) {
  struct stat earlier {};
  const bool exists = ::stat(path.c_str(), &earlier) == 0;
  check(exists || (errno == ENOENT && !path.empty()));
  // A rename needs no permission on the file, but one that was made read-only is meant to stay.
  check(!exists || ::access(path.c_str(), W_OK) == 0);
  is_special_ = exists && !S_ISREG(earlier.st_mode);
  descriptor_ = is_special_ ? ::open(path.c_str(), O_WRONLY | O_CLOEXEC) : open_unnamed(folder_);
  if (is_special_) {
    check(descriptor_ >= 0);
    return;
  }
  if (descriptor_ < 0)
    name_temporary([&](const char* name) {
      descriptor_ = ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor_ >= 0;
    });
  if (exists) ::fchmod(descriptor_, earlier.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const char* cause = std::strerror(errno);
  fail<FileError>("cannot write {}: {}.", in_quotes(path_), cause);
}

void AtomicFile::name_temporary(FunctionRef<bool(const char*)> create) {
  static std::atomic<unsigned> next_number;
  while (temporary_.empty()) {
    std::string name = message("{}.pullback-{}-{}.tmp", folder_, ::getpid(), next_number++);
    if (create(name.c_str()))
      temporary_ = std::move(name);
    else
      check(errno == EEXIST);
  }
}

void AtomicFile::operator()(std::string_view bytes) { check(write_all(descriptor_, bytes)); }

void AtomicFile::overwrite(uint64_t offset, std::string_view bytes) {
  check(::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) >= 0 && write_all(descriptor_, bytes));
}

void AtomicFile::commit() {
  if (is_special_) return;
  check(::fsync(descriptor_) == 0);
  name_temporary([&](const char* name) {
    return ::linkat(AT_FDCWD, path_of(descriptor_).c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  });
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
  // This makes the rename last through a power cut. The file is in place even where a folder cannot be synced.
  if (const int folder = ::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); folder >= 0) {
    ::fsync(folder);
    ::close(folder);
  }
}

}  // namespace pullback::serialize::detail
