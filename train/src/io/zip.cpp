#include <zip.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <mutex>
#include <new>

#include "io/formats.h"

// libzip reads the directory and unpacks compressed members. Stored ones are read straight from the file, in any order.
namespace pullback::serialize::detail {
namespace {

class Zip {
 public:
  explicit Zip(SourcePtr file) : file_(std::move(file)) {
    zip_error_init(&error_);
    zip_source_t* source = zip_source_function_create(serve, this, &error_);
    if (!source) throw std::bad_alloc();
    zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error_));
    if (!zip_) zip_source_free(source);
    check(zip_ != nullptr, &error_);
  }
  Zip(const Zip&) = delete;

  uint64_t count() const { return zip_get_num_entries(zip_.get(), 0); }

  zip_stat_t describe(uint64_t index) {
    zip_stat_t member;
    check(zip_stat_index(zip_.get(), index, ZIP_FL_ENC_RAW, &member) == 0, zip_get_error(zip_.get()));
    return member;
  }

  // libzip has no call for this, but fetches a stored member's first byte from there.
  uint64_t start_of_stored(uint64_t index) {
    char first = 0;
    unpack(index, 0, &first, 1);
    return position_ - 1;
  }

  // One member is open at a time, and going back in it starts it afresh.
  size_t unpack(uint64_t index, uint64_t offset, void* to, size_t count) {
    const std::lock_guard lock(mutex_);
    if (!member_ || index != member_index_ || offset < produced_) {
      member_.reset(zip_fopen_index(zip_.get(), index, 0));
      check(member_ != nullptr, zip_get_error(zip_.get()));
      member_index_ = index, produced_ = 0;
    }
    for (std::string skipped; produced_ < offset; produce(skipped.data(), skipped.size()))
      skipped.resize(std::min<uint64_t>(offset - produced_, 1 << 16));
    return produce(to, std::min<size_t>(count, 1 << 30));
  }

 private:
  size_t produce(void* to, size_t count) {
    auto member = std::move(member_);  // It stays closed after a failure.
    const zip_int64_t got = zip_fread(member.get(), to, count);
    check(got >= 0, zip_file_get_error(member.get()));
    if (got == 0) file_->refuse("is damaged: a member does not unpack to its declared size.");
    member_ = std::move(member);
    produced_ += got;
    return got;
  }

  void check(bool succeeded, zip_error_t* error) {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    if (succeeded) return;
    const int code = zip_error_code_zip(error);
    if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
    if (code == ZIP_ER_NOZIP) file_->refuse("is truncated: a zip file's directory is at its end.");
    if (code == ZIP_ER_COMPNOTSUPP) file_->refuse("is compressed by a method that libzip lacks.");
    const std::string cause = zip_error_strerror(error);
    zip_error_fini(error);
    file_->refuse("is truncated or damaged: {}.", cause);
  }

  // libzip is C, which no exception may cross.
  static zip_int64_t serve(void* opaque, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept {
    Zip& self = *static_cast<Zip*>(opaque);
    const uint64_t size = self.file_->size();
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        zip_stat_init(static_cast<zip_stat_t*>(data));
        static_cast<zip_stat_t*>(data)->size = size;
        static_cast<zip_stat_t*>(data)->valid = ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(self.position_);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t position = zip_source_seek_compute_offset(self.position_, size, data, length, &self.error_);
        if (position >= 0) self.position_ = position;
        return position < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_READ:
        try {
          length = std::min(length, size - self.position_);
          self.file_->read(self.position_, data, length);
          self.position_ += length;
          return static_cast<zip_int64_t>(length);
        } catch (...) {
          self.failure_ = std::current_exception();
          zip_error_set(&self.error_, ZIP_ER_READ, 0);
          return -1;
        }
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&self.error_, data, length);
      default:
        return 0;
    }
  }

  SourcePtr file_;
  uint64_t position_ = 0;
  zip_error_t error_;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member_{nullptr, zip_fclose};
  uint64_t member_index_ = 0, produced_ = 0;
};

// Of two archives in a row libzip would take one without a word. The last records say where they should lie.
void check_alone(const Source& file) {
  constexpr uint64_t kEndBytes = 22, kLocatorBytes = 20, kZip64EndBytes = 56;
  if (file.size() < kEndBytes + kLocatorBytes) return;
  const std::string tail = file.read_text(file.size() - kEndBytes - kLocatorBytes, kEndBytes + kLocatorBytes);
  if (tail.compare(kLocatorBytes, 4, "PK\x05\x06") != 0) return;
  const auto number = [&](size_t at, size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, &tail[at], bytes);
    return value;
  };
  const uint64_t end = tail.starts_with("PK\x06\x07") ? number(8, 8) + kZip64EndBytes + kLocatorBytes
                                                      : number(kLocatorBytes + 12, 4) + number(kLocatorBytes + 16, 4);
  if (end + kEndBytes != file.size())
    file.refuse("is damaged, or holds several zip archives in a row. Give each a file of its own.");
}

// Members that overlap, or that declare huge sizes, would make a small file cost any amount of time and memory.
void check_members(const Source& file, Zip& zip, uint64_t max_unpacked_bytes) {
  if (zip.count() > kMaxEntries) file.refuse("is over the limit of {} entries.", kMaxEntries);
  uint64_t packed_room = file.size(), unpacked_room = max_unpacked_bytes;
  for (uint64_t index = 0; index < zip.count(); ++index) {
    const zip_stat_t member = zip.describe(index);
    if (member.encryption_method != ZIP_EM_NONE) file.refuse("is encrypted.");
    const bool is_stored = member.comp_method == ZIP_CM_STORE;
    if (member.comp_size > packed_room || (is_stored && member.comp_size != member.size))
      file.refuse("is damaged: its member {} declares more data than there is.", in_quotes(member.name));
    packed_room -= member.comp_size;
    if (is_stored) continue;
    if (member.size > unpacked_room)
      file.refuse(
          "would unpack to more than the limit of {} bytes. If you trust it, raise max_unpacked_bytes in the "
          "LoadOptions.",
          max_unpacked_bytes);
    unpacked_room -= member.size;
  }
}

}  // namespace

std::vector<ZipMember> read_zip(const SourcePtr& file, uint64_t max_unpacked_bytes) {
  check_alone(*file);
  const auto zip = std::make_shared<Zip>(file);
  check_members(*file, *zip, max_unpacked_bytes);
  std::vector<ZipMember> members;
  for (uint64_t index = 0; index < zip->count(); ++index) {
    const zip_stat_t member = zip->describe(index);
    if (std::string_view(member.name).ends_with('/') && member.size == 0) continue;
    const std::string name = message("{} in {}", in_quotes(member.name), file->name());
    const bool is_stored = member.comp_method == ZIP_CM_STORE;
    SourcePtr bytes = is_stored ? slice_of(file, name, member.size ? zip->start_of_stored(index) : 0, member.size)
                                : borrow_function(name, member.size, [zip, index](uint64_t at, void* to, size_t count) {
                                    return zip->unpack(index, at, to, count);
                                  });
    // PyTorch can be told to leave its checksums zero. Compressed data is unpacked anyway, to prove its size.
    if ((member.crc != 0 || !is_stored) && bytes->checksum() != member.crc)
      bytes->refuse("is damaged: its checksum does not match its contents.");
    members.push_back({member.name, std::move(bytes)});
  }
  return members;
}

}  // namespace pullback::serialize::detail
