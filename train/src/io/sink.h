#pragma once

#include <sys/types.h>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "pullback/core/function_ref.h"

namespace pullback::serialize::detail {

/// Takes the next bytes of a file, or throws.
using Sink = FunctionRef<void(std::string_view)>;

/// Returns false, with `errno` set, if not everything could be written.
bool write_all(int descriptor, std::string_view bytes);

/// Runs `produce` with a sink into the stream, and throws if the stream fails.
void write_stream(std::ostream& stream, FunctionRef<void(Sink)> produce);

/// A file that appears at its path whole, on `commit`, or not at all. A path that names a pipe or a device is written
/// to as it is. A file that a rename cannot replace, such as a bind-mounted one, is written over from a whole copy,
/// which outlives a crash or a failure.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Appends.
  void operator()(std::string_view bytes);
  bool can_overwrite() const { return !is_special_; }
  void overwrite(uint64_t offset, std::string_view bytes);
  void commit();

 private:
  void check(bool succeeded) const;
  bool name_temporary(FunctionRef<bool(const char*)> create);
  bool open_temporary(mode_t mode);
  void copy_into_place();

  std::string path_, target_;
  std::string folder_;     // Of the temporary file.
  std::string temporary_;  // Empty while the file has no name.
  int descriptor_ = -1;
  bool is_special_ = false;
};

}  // namespace pullback::serialize::detail
