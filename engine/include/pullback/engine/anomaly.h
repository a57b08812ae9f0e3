#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pullback/core/error.h"
#include "pullback/core/source_line.h"

#pragma GCC visibility push(default)
namespace pullback {
namespace autograd {

/// What anomaly mode stops for.
struct AnomalyOptions {
  bool check_nan = true;          ///< Without it no values are read; stacks and cut histories are still noted.
  bool stop_on_infinity = false;  ///< Treats an infinite loss or gradient like a NaN.
  bool stop_in_forward = false;   ///< Once an op has made a NaN, its thread's next op throws.
};

/// In anomaly mode ops keep their stacks, tensors remember where their NaNs were made and where their history was cut,
/// and backward throws AnomalyError at the first NaN. The mode is process-wide. `PULLBACK_ANOMALY` turns it on for a
/// whole run: `1`, or a list of `inf` and `forward`, with commas between.
struct AnomalyMode {
  static bool is_enabled();
  static bool should_check_nan();
  static void set_enabled(bool enabled, bool check_nan = true);
  static void enable(AnomalyOptions options);
};

/// Turns anomaly mode on while it lives. Where several live at once, every check that one of them asks for is made.
class DetectAnomalyGuard {
 public:
  DetectAnomalyGuard(bool check_nan = true) : DetectAnomalyGuard(AnomalyOptions{check_nan}) {}
  explicit DetectAnomalyGuard(AnomalyOptions options);
  DetectAnomalyGuard(const DetectAnomalyGuard&) = delete;
  DetectAnomalyGuard& operator=(const DetectAnomalyGuard&) = delete;
  ~DetectAnomalyGuard();

 private:
  AnomalyOptions options_;
};

/// An op and the user's stack at its call, innermost first.
struct CallReport {
  std::string op;
  std::string module_path;
  std::vector<SourceLine> stack;
};

/// Where NaNs or infinities first appeared.
struct OriginReport {
  enum class Kind {
    Forward,        ///< The op made them.
    Backward,       ///< The op's backward made them.
    Data,           ///< They were already there when the op read them, or they are the values that it was given.
    Uninitialised,  ///< The op is `empty` or its like, and nothing wrote the elements.
  };

  Kind kind = Kind::Forward;
  CallReport call;
  bool is_nan = true;            ///< Or else infinite.
  int64_t count = 0;             ///< How many elements of the op's result are bad.
  std::vector<int64_t> sizes;    ///< The result's.
  std::vector<int64_t> index;    ///< The first bad element's.
  std::vector<double> operands;  ///< The values there of the operands that line up with the result.
  std::string remedy;            ///< Empty unless the cause is a well-known one.
  /// Under vmap, the first example that has them, in each batch from the outermost. The rest is of that one alone.
  std::vector<int64_t> example;
};

/// An AnomalyError's message, in parts.
struct AnomalyReport {
  std::string node;    ///< The node that met the NaN; empty if it was met in forward or in the loss.
  CallReport forward;  ///< The op that recorded that node.
  /// For a node of a higher derivative, the calls of `grad` or `backward` that made it, the latest first.
  std::vector<CallReport> differentiations;
  /// Where the NaNs were made, each followed by the origins of any infinities that it made them of.
  std::vector<OriginReport> origins;
};

/// What anomaly mode throws.
class AnomalyError : public AutogradError {
 public:
  AnomalyError(std::string problem, AnomalyReport report)
      : AutogradError(std::move(problem)), report_(std::make_shared<AnomalyReport>(std::move(report))) {}

  const AnomalyReport& report() const { return *report_; }

 private:
  std::shared_ptr<const AnomalyReport> report_;
};

}  // namespace autograd

/// While it lives, the named checks for mistakes are off, on every thread: `"missing-eval"`, several names with commas
/// between, or `"all"`. Each warning ends with its name. `PULLBACK_SUPPRESS` does the same for a whole run.
class SuppressWarningsGuard {
 public:
  explicit SuppressWarningsGuard(std::string_view names);
  SuppressWarningsGuard(const SuppressWarningsGuard&) = delete;
  SuppressWarningsGuard& operator=(const SuppressWarningsGuard&) = delete;
  ~SuppressWarningsGuard();

 private:
  uint32_t checks_;
};

/// On a segmentation fault or a bus error, on any thread, prints the running ops with their lines and their borrowed
/// operands, and then lets the process die as it would have. `PULLBACK_FAULT_HANDLER=1` does the same.
void install_fault_handler();

}  // namespace pullback
#pragma GCC visibility pop
