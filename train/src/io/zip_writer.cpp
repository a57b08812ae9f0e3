// The records are those of PKWARE's APPNOTE.

#include "io/zip_writer.h"

#include <algorithm>

#include "io/source.h"

namespace pullback::serialize::detail {
namespace {

// A field with all its bits set says that the value is in a zip64 record.
constexpr uint64_t kMax16 = UINT16_MAX, kMax32 = UINT32_MAX;
constexpr uint64_t kZipVersion = 20, kZip64Version = 45, kZip64Field = 1, kPaddingField = 'F' | 'B' << 8;
constexpr uint64_t kSizesFollow = 1 << 3, kFirstDate = 1 << 5 | 1;
constexpr size_t kAlignment = 64, kFlushBytes = 1 << 18;

struct Number {
  uint64_t value;
  size_t bytes;
};

std::string record(std::string start, std::initializer_list<Number> numbers) {
  for (const Number& number : numbers) start.append(reinterpret_cast<const char*>(&number.value), number.bytes);
  return start;
}

}  // namespace

void ZipWriter::flush() {
  sink_(buffer_);
  flushed_ += buffer_.size();
  buffer_.clear();
}

void ZipWriter::add(const std::string& name, uint64_t size, FunctionRef<void(Sink)> produce) {
  const uint64_t start = position();
  const bool is_large = size >= kMax32 || start >= kMax32;
  const uint64_t version = is_large ? kZip64Version : kZipVersion, escape = is_large ? kMax32 : 0;
  const std::string common = record("", {{version, 2}, {kSizesFollow, 2}, {0, 2}, {0, 2}, {kFirstDate, 2}});

  const std::string header = record("PK\3\4" + common, {{0, 4}, {escape, 4}, {escape, 4}, {name.size(), 2}});
  std::string extra = is_large ? record("", {{kZip64Field, 2}, {16, 2}, {size, 8}, {size, 8}}) : "";
  const size_t padding = -(start + header.size() + 2 + name.size() + extra.size() + 4) % kAlignment;
  extra = record(extra, {{kPaddingField, 2}, {padding, 2}}).append(padding, '\0');
  buffer_.append(record(header, {{extra.size(), 2}})).append(name).append(extra);

  // What is summed is a copy, so the sum is right even if another thread is writing to a tensor.
  uint32_t crc = 0;
  produce([&](std::string_view bytes) {
    for (size_t done = 0; done < bytes.size(); done += kFlushBytes) {
      if (buffer_.size() >= kFlushBytes) flush();
      const size_t earlier = buffer_.size();
      crc = continue_crc(crc, std::string_view(buffer_ += bytes.substr(done, kFlushBytes)).substr(earlier));
    }
  });
  const size_t width = is_large ? 8 : 4;
  buffer_ += record("PK\7\x08", {{crc, 4}, {size, width}, {size, width}});

  extra = is_large ? record("", {{kZip64Field, 2}, {24, 2}, {size, 8}, {size, 8}, {start, 8}}) : "";
  directory_.append(record("PK\1\2", {{version, 2}})).append(common);
  directory_ += record("", {{crc, 4}, {size | escape, 4}, {size | escape, 4}, {name.size(), 2}, {extra.size(), 2}});
  directory_.append(record("", {{0, 2}, {0, 2}, {0, 2}, {0, 4}, {start | escape, 4}})).append(name).append(extra);
  ++count_;
}

void ZipWriter::add(const std::string& name, std::string_view bytes) {
  add(name, bytes.size(), [&](Sink sink) { sink(bytes); });
}

void ZipWriter::finish() {
  const uint64_t start = position(), size = directory_.size();
  buffer_ += directory_;
  if (count_ >= kMax16 || start + size >= kMax32) {
    buffer_ += record("PK\6\6", {{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}});
    buffer_ += record("", {{count_, 8}, {count_, 8}, {size, 8}, {start, 8}});
    buffer_ += record("PK\6\7", {{0, 4}, {start + size, 8}, {1, 4}});
  }
  const uint64_t count = std::min(count_, kMax16);
  buffer_ += record(
      "PK\5\6", {{0, 4}, {count, 2}, {count, 2}, {std::min(size, kMax32), 4}, {std::min(start, kMax32), 4}, {0, 2}});
  flush();
}

}  // namespace pullback::serialize::detail
