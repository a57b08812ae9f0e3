#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct gzFile_s;

namespace pullback::data::datasets {

using Bytes = std::vector<uint8_t>;

/// Unpacked, in one file.
constexpr uint64_t kMaxFileBytes = uint64_t{4} << 30;

bool is_file(const std::string& path);

/// The path of the first of `names` that the folder has, as it is or with `.gz`. Empty if it has none.
std::string find_file(const std::string& folder, std::initializer_list<std::string> names);

/// Reads a file from start to end, and unpacks it if it is gzipped.
class DataFile {
 public:
  explicit DataFile(std::string path);
  DataFile(const DataFile&) = delete;
  ~DataFile();

  /// Appends up to `count` bytes, and returns how many. Memory grows with what is really there, not with `count`.
  size_t append_to(Bytes& bytes, size_t count);

 private:
  std::string path_;
  gzFile_s* file_;
};

}  // namespace pullback::data::datasets
