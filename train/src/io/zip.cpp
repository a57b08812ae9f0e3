#include <minizip/unzip.h>
#include <zlib.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <new>

#include "io/formats.h"

// minizip reads the directory. The members are read here, straight from the file, so that they can be read in any
// order.
namespace pullback::serialize::detail {
namespace {

constexpr uint64_t kEndRecordSize = 22;
constexpr std::string_view kEndSignature = "PK\x05\x06";

// A file's one decompressor, which follows the member that was read last.
class Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  size_t read(const Source& packed, uint64_t position, void* to, size_t count) {
    const std::lock_guard lock(mutex_);
    if (member_ != &packed || position < produced_) {
      inflateReset(&stream_);
      member_ = &packed;
      stream_.avail_in = consumed_ = produced_ = 0;
    }
    while (produced_ < position) produce(skipped_, std::min<uint64_t>(position - produced_, kPiece));
    return produce(static_cast<Bytef*>(to), std::min<size_t>(count, 1 << 30));
  }

 private:
  static constexpr size_t kPiece = 1 << 16;

  size_t produce(Bytef* to, size_t count) {
    const Source& packed = *std::exchange(member_, nullptr);  // Starts afresh after a failure.
    stream_.next_out = to;
    stream_.avail_out = count;
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        stream_.next_in = input_;
        stream_.avail_in = std::min<uint64_t>(packed.size() - consumed_, kPiece);
        packed.read(std::exchange(consumed_, consumed_ + stream_.avail_in), input_, stream_.avail_in);
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && (status != Z_STREAM_END || stream_.avail_out > 0))
        packed.refuse("is damaged: it does not unpack to its declared size.");
    }
    member_ = &packed;
    produced_ += count;
    return count;
  }

  std::mutex mutex_;
  z_stream stream_{};
  const Source* member_ = nullptr;
  uint64_t consumed_ = 0, produced_ = 0;
  Bytef input_[kPiece], skipped_[kPiece];
};

struct Listed {
  std::string name;
  unz_file_info64 info{};
  uint64_t data_start = 0;
};

class Directory {
 public:
  explicit Directory(const Source& file) : file_(file) {
    zlib_filefunc64_def calls{};
    calls.opaque = this;
    calls.zopen64_file = [](void* self, const void*, int) { return self; };
    calls.zread_file = [](void* self, void*, void* to, uLong count) { return of(self).read(to, count); };
    calls.ztell64_file = [](void* self, void*) -> ZPOS64_T { return of(self).position_; };
    calls.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) { return of(self).seek(offset, origin); };
    calls.zclose_file = calls.zerror_file = [](void*, void*) { return 0; };
    zip_ = unzOpen2_64("", &calls);
  }
  Directory(const Directory&) = delete;
  ~Directory() {
    if (zip_) unzClose(zip_);
  }

  std::vector<Listed> list() {
    // minizip refuses an archive without members, which is its end record alone.
    if (!zip_ && file_.size() == kEndRecordSize && file_.read_text(0, 4) == kEndSignature) return {};
    unz_global_info64 whole{};
    check(zip_ && unzGetGlobalInfo64(zip_, &whole) == UNZ_OK, "is truncated: a zip file's directory is at its end");
    if (whole.number_entry > kMostEntries) file_.refuse("is over the limit of {} entries.", kMostEntries);
    std::vector<Listed> members;
    for (uint64_t i = 0; i < whole.number_entry; ++i) {
      const char* problem = "is damaged: its zip directory does not match its members";
      Listed& member = members.emplace_back();
      char name[1024] = {};
      check((i == 0 ? unzGoToFirstFile(zip_) : unzGoToNextFile(zip_)) == UNZ_OK, problem);
      check(unzGetCurrentFileInfo64(zip_, &member.info, name, sizeof name - 1, nullptr, 0, nullptr, 0) == UNZ_OK,
            problem);
      check(member.info.size_filename < sizeof name, "has a member whose name is over the limit of 1023 bytes");
      check(!(member.info.flag & 1), "is encrypted");
      check(member.info.compression_method == 0 || member.info.compression_method == Z_DEFLATED,
            "is compressed by a method other than deflate");
      check(unzOpenCurrentFile2(zip_, nullptr, nullptr, /*raw=*/1) == UNZ_OK, problem);
      member.name = name;
      member.data_start = unzGetCurrentFileZStreamPos64(zip_);
      unzCloseCurrentFile(zip_);
    }
    check_ending(members.empty() ? 0 : unzGetOffset64(zip_) + record_size(members.back().info));
    return members;
  }

 private:
  static Directory& of(void* self) { return *static_cast<Directory*>(self); }

  void check(bool succeeded, const char* problem) const {
    if (error_) std::rethrow_exception(error_);
    if (!succeeded) file_.refuse("{}.", problem);
  }

  static uint64_t record_size(const unz_file_info64& info) {
    return 46 + info.size_filename + info.size_file_extra + info.size_file_comment;
  }

  // minizip takes the count of members on trust, and reads zeros for what a truncated end record lacks.
  void check_ending(uint64_t offset) const {
    constexpr uint64_t kZip64RecordsSize = 56 + 20;
    if (file_.read_text(offset, 4) == "PK\x06\x06") offset += kZip64RecordsSize;
    check(file_.read_text(offset, kEndRecordSize).starts_with(kEndSignature),
          "is truncated or damaged: its zip directory does not end after its last member");
  }

  long seek(uint64_t offset, int origin) {
    position_ = offset + (origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                          : origin == ZLIB_FILEFUNC_SEEK_CUR ? position_
                                                             : file_.size());
    return position_ <= file_.size() ? 0 : -1;
  }

  // minizip reads numbers a byte at a time, hence the window; and it is C, which no exception may cross.
  uLong read(void* to, uLong count) noexcept try {
    if (position_ >= file_.size()) return 0;
    count = std::min<uint64_t>(count, file_.size() - position_);
    if (position_ < window_start_ || position_ + count > window_start_ + window_.size()) {
      window_ = file_.read_text(position_, std::min<uint64_t>(std::max<uLong>(count, 256), file_.size() - position_));
      window_start_ = position_;
    }
    position_ += window_.copy(static_cast<char*>(to), count, position_ - window_start_);
    return count;
  } catch (...) {
    error_ = std::current_exception();
    return 0;
  }

  const Source& file_;
  uint64_t position_ = 0, window_start_ = 0;
  std::string window_;
  std::exception_ptr error_;
  unzFile zip_ = nullptr;
};

// Members that overlap, or that declare huge sizes, would make a small file cost any amount of time and memory.
void check_sizes(const Source& file, const std::vector<Listed>& members, uint64_t max_unpacked_bytes) {
  uint64_t packed_room = file.size(), unpacked_room = max_unpacked_bytes;
  for (const Listed& member : members) {
    const uint64_t packed = member.info.compressed_size, unpacked = member.info.uncompressed_size;
    const bool is_stored = member.info.compression_method == 0;
    if (packed > packed_room || member.data_start > file.size() - packed || (is_stored && packed != unpacked))
      file.refuse("is damaged: its member {} declares more data than there is.", in_quotes(member.name));
    packed_room -= packed;
    if (is_stored) continue;
    if (unpacked > unpacked_room)
      file.refuse(
          "would unpack to more than the limit of {} bytes. If you trust it, raise max_unpacked_bytes in the "
          "LoadOptions.",
          max_unpacked_bytes);
    unpacked_room -= unpacked;
  }
}

}  // namespace

std::vector<ZipMember> read_zip(const SourcePtr& file, uint64_t max_unpacked_bytes) {
  const std::vector<Listed> listed = Directory(*file).list();
  check_sizes(*file, listed, max_unpacked_bytes);
  std::shared_ptr<Inflater> inflater;
  std::vector<ZipMember> members;
  for (const Listed& member : listed) {
    if (member.name.ends_with('/')) continue;
    const std::string name = message("{} in {}", in_quotes(member.name), file->name());
    SourcePtr bytes = slice_of(file, name, member.data_start, member.info.compressed_size);
    if (member.info.compression_method == Z_DEFLATED) {
      if (!inflater) inflater = std::make_shared<Inflater>();
      bytes = borrow_function(name, member.info.uncompressed_size,
                              [inflater, packed = bytes](uint64_t position, void* to, size_t count) {
                                return inflater->read(*packed, position, to, count);
                              });
    }
    // PyTorch can be told to leave its checksums zero. Compressed data is unpacked anyway, to prove its size.
    if ((member.info.crc != 0 || member.info.compression_method != 0) && bytes->checksum() != member.info.crc)
      bytes->refuse("is damaged: its checksum does not match its contents.");
    members.push_back({member.name, std::move(bytes)});
  }
  return members;
}

}  // namespace pullback::serialize::detail
