#include "io/source.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <istream>
#include <mutex>

namespace pullback::serialize::detail {
namespace {

constexpr uint64_t kPiece = 1 << 18;
constexpr char kStreamName[] = "the stream";

class FileSource final : public Source {
 public:
  FileSource(std::string name, int descriptor, const struct stat& status)
      : Source(std::move(name), status.st_size), descriptor_(descriptor), modified_(status.st_mtim) {}
  ~FileSource() override { ::close(descriptor_); }

  // A file that is replaced by a rename, as ours are, stays as it was for those who have it open.
  void check_unchanged() const override {
    struct stat now {};
    if (::fstat(descriptor_, &now) != 0 || static_cast<uint64_t>(now.st_size) != size() ||
        now.st_mtim.tv_sec != modified_.tv_sec || now.st_mtim.tv_nsec != modified_.tv_nsec)
      refuse("was written to after it was opened. Load it again once its writer has finished.");
  }

 private:
  void fetch(uint64_t offset, char* to, uint64_t count) const override {
    for (uint64_t done = 0; done < count;) {
      const ssize_t got = ::pread(descriptor_, to + done, count - done, static_cast<off_t>(offset + done));
      if (got == 0) refuse("became shorter while it was being read.");
      if (got < 0 && errno != EINTR) refuse("cannot be read: {}.", std::strerror(errno));
      done += std::max<ssize_t>(got, 0);
    }
  }

  int descriptor_;
  timespec modified_;
};

class FunctionSource final : public Source {
 public:
  FunctionSource(std::string name, uint64_t size, ReadFunction read)
      : Source(std::move(name), size), read_(std::move(read)) {}

 private:
  void fetch(uint64_t offset, char* to, uint64_t count) const override {
    const std::lock_guard lock(mutex_);
    for (uint64_t done = 0; done < count;) {
      const size_t got = read_(offset + done, to + done, count - done);
      if (got == 0 || got > count - done) refuse("could not be read at byte {}.", offset + done);
      done += got;
    }
  }

  mutable std::mutex mutex_;
  ReadFunction read_;
};

}  // namespace

SourcePtr own_bytes(std::string name, std::string bytes) {
  const uint64_t size = bytes.size();
  return borrow_function(std::move(name), size, [bytes = std::move(bytes)](uint64_t position, void* to, size_t count) {
    return bytes.copy(static_cast<char*>(to), count, position);
  });
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 240;
  std::string result = "\"";
  for (const unsigned char c : text.substr(0, kLongest))
    result += c < ' ' || c == 0x7f ? message("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  return result + (text.size() > kLongest ? "...\"" : "\"");
}

uint32_t continue_crc(uint32_t crc, std::string_view bytes) {
  return bytes.empty() ? crc : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void Source::check_range(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > size_ - offset)
    refuse("is truncated: it has {} bytes, but {} are needed from byte {} on.", size_, count, offset);
}

void Source::read(uint64_t offset, void* to, uint64_t count) const {
  check_range(offset, count);
  if (count > 0) fetch(offset, static_cast<char*>(to), count);
}

std::string Source::read_text(uint64_t offset, uint64_t count) const {
  check_range(offset, count);
  std::string text(count, '\0');
  read(offset, text.data(), count);
  return text;
}

uint32_t Source::checksum(uint64_t offset, uint32_t crc) const {
  for (std::string piece; offset < size_; offset += piece.size()) {
    piece.resize(std::min(kPiece, size_ - offset));
    read(offset, piece.data(), piece.size());
    crc = continue_crc(crc, piece);
  }
  return crc;
}

SourcePtr open_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  PULLBACK_CHECK(descriptor >= 0, FileError, "cannot open {}: {}.", in_quotes(path), std::strerror(errno));
  struct stat status {};
  ::fstat(descriptor, &status);
  SourcePtr file = std::make_shared<FileSource>(in_quotes(path), descriptor, status);
  if (S_ISDIR(status.st_mode)) file->refuse("is a folder. Give the path of a file.");
  if (!S_ISREG(status.st_mode)) file->refuse("is not an ordinary file. To read a pipe, pass a std::istream.");
  return file;
}

SourcePtr borrow_function(std::string name, uint64_t size, ReadFunction read) {
  return std::make_shared<FunctionSource>(std::move(name), size, std::move(read));
}

SourcePtr borrow_stream(std::istream& stream) {
  PULLBACK_CHECK(!stream.fail(), FileError, "the stream has failed before the load. Was its file opened?");
  std::streambuf* buffer = stream.rdbuf();
  const std::streampos start = buffer->pubseekoff(0, std::ios::cur, std::ios::in);
  const std::streamoff size = buffer->pubseekoff(0, std::ios::end, std::ios::in);
  if (size < 0) return nullptr;
  buffer->pubseekpos(start, std::ios::in);
  return borrow_function(kStreamName, size, [buffer](uint64_t position, void* to, size_t count) -> size_t {
    const std::streampos earlier = buffer->pubseekoff(0, std::ios::cur, std::ios::in);
    if (buffer->pubseekpos(static_cast<std::streamoff>(position), std::ios::in) < 0) return 0;
    const std::streamsize got = buffer->sgetn(static_cast<char*>(to), static_cast<std::streamsize>(count));
    buffer->pubseekpos(earlier, std::ios::in);
    return got;
  });
}

SourcePtr rest_of(std::istream& stream) {
  std::string bytes, piece(kPiece, '\0');
  while (const std::streamsize got = stream.rdbuf()->sgetn(piece.data(), kPiece)) bytes.append(piece, 0, got);
  return own_bytes(kStreamName, std::move(bytes));
}

SourcePtr copy_of(const Source& source) { return own_bytes(source.name(), source.read_text(0, source.size())); }

SourcePtr slice_of(SourcePtr whole, std::string name, uint64_t offset, uint64_t size) {
  return borrow_function(std::move(name), size,
                         [whole = std::move(whole), offset](uint64_t position, void* to, size_t count) {
                           whole->read(offset + position, to, count);
                           return count;
                         });
}

}  // namespace pullback::serialize::detail
