#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>

#include "pullback/core/function_ref.h"
#include "pullback/core/internal/check.h"

namespace pullback::serialize::detail {

static_assert(std::endian::native == std::endian::little, "The readers and writers assume a little-endian host.");

/// A name from a file or a user, fit for a message: in quotes, short, and without control codes.
std::string in_quotes(std::string_view text);

/// Bytes that can be read in any order, by any thread.
class Source {
 public:
  Source(std::string name, uint64_t size) : name_(std::move(name)), size_(size) {}
  virtual ~Source() = default;

  /// How messages refer to it.
  const std::string& name() const { return name_; }
  uint64_t size() const { return size_; }

  /// These throw if the bytes are not all there.
  void read(uint64_t offset, void* to, uint64_t count) const;
  std::string read_text(uint64_t offset, uint64_t count) const;
  /// Continues the CRC-32 `crc` over everything from `offset` on.
  uint32_t checksum(uint64_t offset = 0, uint32_t crc = 0) const;
  /// Throws if the bytes may differ from those that were checked.
  virtual void check_unchanged() const {}

  /// Throws a FileError whose sentence starts with the name.
  template <class... Arguments>
  [[noreturn]] void refuse(const char* pattern, const Arguments&... arguments) const {
    throw FileError(name_ + " " + message(pattern, arguments...));
  }

 private:
  virtual void fetch(uint64_t offset, char* to, uint64_t count) const = 0;
  void check_range(uint64_t offset, uint64_t count) const;

  std::string name_;
  uint64_t size_;
};
using SourcePtr = std::shared_ptr<const Source>;

using ReadFunction = std::function<size_t(uint64_t position, void* buffer, size_t count)>;

SourcePtr open_file(const std::string& path);
/// `read` returns how many bytes it got.
SourcePtr borrow_function(std::string name, uint64_t size, ReadFunction read);
/// The whole of a stream that can seek, whose position stays as it is. Null for any other.
SourcePtr borrow_stream(std::istream& stream);
/// A copy of all that the stream has yet to give.
SourcePtr rest_of(std::istream& stream);
SourcePtr own_bytes(std::string name, std::string bytes);
SourcePtr copy_of(const Source& source);
SourcePtr slice_of(SourcePtr whole, std::string name, uint64_t offset, uint64_t size);

uint32_t continue_crc(uint32_t crc, std::string_view bytes);

}  // namespace pullback::serialize::detail
