#include "io/sink.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ostream>
#include <utility>

#include "io/source.h"

namespace pullback::serialize::detail {
namespace {

// Leaves room for the rest of a temporary file's name, even where names have at most 143 bytes.
constexpr size_t kMaxStem = 100;

struct Descriptor {
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
  const int number;
};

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
int open_unnamed([[maybe_unused]] const std::string& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  const int descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor < 0 || ::access(path_of(descriptor).c_str(), F_OK) == 0) return descriptor;
  ::close(descriptor);
#endif
  return -1;
}

// Makes a new name last through a power cut. The file is there even where a folder cannot be synced.
void sync_folder(const std::string& path) {
  const Descriptor folder{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (folder.number >= 0) ::fsync(folder.number);
}

// A mount point, another user's file in a sticky folder, or a file system without renames. After any other error, such
// as a failing disk's, the earlier file is best left alone.
bool forbids_only_renaming(int error) {
  for (const int each : {EBUSY, EXDEV, EPERM, EACCES, EEXIST, ENOSYS, EOPNOTSUPP})
    if (error == each) return true;
  return false;
}

bool copy_all(int from, int to) {
  std::string piece(1 << 20, '\0');
  for (off_t done = 0;;) {
    const ssize_t got = ::pread(from, piece.data(), piece.size(), done);
    if (got == 0) return true;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0 || !write_all(to, {piece.data(), static_cast<size_t>(got)})) return false;
    done += got;
  }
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
  if (is_special_) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
    check(descriptor_ >= 0);
  } else if (open_temporary(exists ? 0600 : 0666)) {
    if (exists) ::fchmod(descriptor_, earlier.st_mode & 0777);
  } else {
    // A container may be given one writable file in a folder that it cannot write to.
    check(exists && (errno == EACCES || errno == EPERM || errno == EROFS));
    const char* elsewhere = std::getenv("TMPDIR");
    folder_ = message("{}/", elsewhere && *elsewhere ? elsewhere : "/tmp");
    PULLBACK_CHECK(open_temporary(0600), FileError,
                   "cannot write {}: a save needs room for a copy, and neither its folder nor {} takes one: {}. Set "
                   "TMPDIR to a writable folder.",
                   in_quotes(path_), in_quotes(folder_), std::strerror(errno));
  }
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

bool AtomicFile::name_temporary(FunctionRef<bool(const char*)> create) {
  static std::atomic<unsigned> next_number;
  // The target's name tells whose copy it is, if it is left behind.
  std::string stem = target_.substr(target_.rfind('/') + 1) + ".";
  if (stem.size() > kMaxStem) stem.clear();
  while (temporary_.empty()) {
    std::string name = message("{}.{}pullback-{}-{}.tmp", folder_, stem, ::getpid(), next_number++);
    if (create(name.c_str()))
      temporary_ = std::move(name);
    else if (errno != EEXIST)
      return false;
  }
  return true;
}

bool AtomicFile::open_temporary(mode_t mode) {
  descriptor_ = open_unnamed(folder_, mode);
  return descriptor_ >= 0 || name_temporary([&](const char* name) {
           descriptor_ = ::open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
           return descriptor_ >= 0;
         });
}

void AtomicFile::operator()(std::string_view bytes) { check(write_all(descriptor_, bytes)); }

void AtomicFile::overwrite(uint64_t offset, std::string_view bytes) {
  check(::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) >= 0 && write_all(descriptor_, bytes));
}

void AtomicFile::copy_into_place() {
  sync_folder(folder_);
  const Descriptor target{::open(target_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)};
  check(target.number >= 0);
  // Two saves must not interleave. Where there are no locks, one save must still work.
  while (::flock(target.number, LOCK_EX) != 0 && errno == EINTR) {
  }
  // A full disk should show while the earlier file is whole.
  check(::fallocate(target.number, FALLOC_FL_KEEP_SIZE, 0, ::lseek(descriptor_, 0, SEEK_END)) == 0 ||
        (errno != ENOSPC && errno != EDQUOT));
  // Every reader notices a short file. Not every one would notice new bytes followed by old ones.
  check(::ftruncate(target.number, 0) == 0);
  const std::string copy = std::exchange(temporary_, {});
  PULLBACK_CHECK(copy_all(descriptor_, target.number) && ::fsync(target.number) == 0, FileError,
                 "cannot write {}: {}. It could not be replaced by a rename, and is now incomplete. The whole new file "
                 "is kept as {}.",
                 in_quotes(path_), std::strerror(errno), in_quotes(copy));
  ::unlink(copy.c_str());
}

void AtomicFile::commit() {
  if (is_special_) return;
  check(::fsync(descriptor_) == 0);
  check(name_temporary([&](const char* name) {
    return ::linkat(AT_FDCWD, path_of(descriptor_).c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  }));
  if (folder_ != folder_of(target_)) return copy_into_place();
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    check(forbids_only_renaming(errno));
    return copy_into_place();
  }
  temporary_.clear();
  sync_folder(folder_);
}

}  // namespace pullback::serialize::detail
