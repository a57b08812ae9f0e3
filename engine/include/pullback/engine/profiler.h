#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace pullback {

/// The cost of one op, or of one line of the user's program.
struct ProfileRow {
  std::string name;
  int64_t calls = 0;
  double forward_seconds = 0;
  double backward_seconds = 0;
  double stream_seconds = 0;  ///< Spent on accelerators, whose ops cost the host only their launch.
  int64_t bytes = 0;          ///< Of the tensors that it made, forward and backward.
};

/// Times every op and every backward node, on all threads, from its construction until `stop`. `PULLBACK_PROFILE=file`
/// profiles a whole run: at exit the trace goes to that file, and the table to standard error.
class ProfilerGuard {
 public:
  ProfilerGuard();
  ProfilerGuard(const ProfilerGuard&) = delete;
  ProfilerGuard& operator=(const ProfilerGuard&) = delete;
  ~ProfilerGuard();

  /// The results can be read before it, too.
  void stop();

  /// Costliest first.
  std::vector<ProfileRow> by_op() const;
  std::vector<ProfileRow> by_line() const;
  /// Both, as text.
  std::string table(size_t max_rows = 15) const;

  /// JSON for Perfetto or chrome://tracing, with a track for each thread and stream. It holds the first million events.
  std::string chrome_trace() const;
  void save_chrome_trace(const std::string& path) const;

  struct Recording;

 private:
  std::unique_ptr<Recording> recording_;
};

}  // namespace pullback
#pragma GCC visibility pop
