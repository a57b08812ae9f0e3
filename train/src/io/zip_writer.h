#pragma once

#include <cstdint>
#include <string>

#include "io/sink.h"

namespace pullback::serialize::detail {

/// Writes a zip file of uncompressed members, each aligned for those who map it. It takes one pass and never seeks, so
/// it can write to any sink; libzip can do neither that nor the alignment.
class ZipWriter {
 public:
  explicit ZipWriter(Sink sink) : sink_(sink) {}

  /// `produce` must give `size` bytes.
  void add(const std::string& name, uint64_t size, FunctionRef<void(Sink)> produce);
  void add(const std::string& name, std::string_view bytes);
  void finish();

 private:
  uint64_t position() const { return flushed_ + buffer_.size(); }
  void flush();

  Sink sink_;
  std::string buffer_, directory_;
  uint64_t flushed_ = 0, count_ = 0;
};

}  // namespace pullback::serialize::detail
