#include "data/data_file.h"

#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "pullback/core/internal/check.h"

namespace pullback::data::datasets {

bool is_file(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string find_file(const std::string& folder, std::initializer_list<std::string> names) {
  for (const std::string& name : names)
    for (const char* ending : {"", ".gz"})
      if (std::string path = folder + "/" + name + ending; is_file(path)) return path;
  return "";
}

DataFile::DataFile(std::string path) : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe")) {
  PULLBACK_CHECK(file_, FileError, "cannot open \"{}\": {}.", path_, std::strerror(errno));
  gzbuffer(file_, 1 << 17);
}

DataFile::~DataFile() { gzclose(file_); }

size_t DataFile::append_to(Bytes& bytes, size_t count) {
  const size_t start = bytes.size();
  for (size_t piece = 0, got = 0; got == piece && bytes.size() - start < count;) {
    piece = std::min<size_t>(count - (bytes.size() - start), 1 << 20);
    bytes.resize(bytes.size() + piece);
    got = std::max(gzread(file_, &bytes[bytes.size() - piece], static_cast<unsigned>(piece)), 0);
    bytes.resize(bytes.size() - piece + got);
  }
  int status = Z_OK;
  gzerror(file_, &status);
  PULLBACK_CHECK(status != Z_ERRNO, FileError, "cannot read \"{}\": {}.", path_, std::strerror(errno));
  PULLBACK_CHECK(status == Z_OK, FileError, "\"{}\" is {}. Download it again.", path_,
                 status == Z_BUF_ERROR ? "truncated: its compressed data ends early" : "damaged: it does not unpack");
  return bytes.size() - start;
}

}  // namespace pullback::data::datasets
