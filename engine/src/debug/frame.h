#pragma once

#include <utility>

#include "debug/fault_handler.h"
#include "debug/spans.h"
#include "pullback/core/internal/pool.h"

namespace pullback::debug {

/// An op or a backward step that this thread is running while some tool watches. They nest wherever the library calls
/// the user's code. A frame times itself for the profiler, and shows itself to the fault handler.
class Frame : public pool::Pooled {
 public:
  enum class Kind : uint8_t { Op, Step };

  Frame(const Frame&) = delete;

  static Frame* innermost() { return innermost_; }
  /// The innermost step, if any.
  static Frame* step() { return innermost_ ? innermost_->step_ : nullptr; }
  Frame* outer_step() const { return outer_ ? outer_->step_ : nullptr; }
  Kind kind() const { return kind_; }
  CallSite site() const { return site_; }

  void count_bytes(int64_t bytes) { bytes_ += bytes; }
  /// For an op whose cost is that of its steps.
  void leave_out_of_totals() { counted_ = false; }

 protected:
  Frame(Kind kind, CallSite site, ArrayRef<Operands> operands);
  ~Frame() { innermost_ = outer_; }

  bool is_timed() const { return start_ != Instant(); }
  void stop_clock(std::string_view name, CallSite charged_to);

 private:
  static PULLBACK_THREAD_LOCAL Frame* innermost_;

  const Announcement announcement_;
  const Kind kind_;
  const CallSite site_;
  Frame* const outer_ = std::exchange(innermost_, this);
  Frame* const step_ = kind_ == Kind::Step ? this : outer_step();
  bool counted_ = kind_ == Kind::Step || !step_;
  const Instant start_ = profiling() ? Instant::clock::now() : Instant();
  Instant::duration nested_{};
  int64_t bytes_ = 0;
};

}  // namespace pullback::debug
