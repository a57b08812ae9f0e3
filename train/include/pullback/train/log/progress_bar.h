#pragma once

/// \file
/// A progress bar for training loops.

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::logging {

struct ProgressBarOptions {
  using StreamPointer = std::ostream*;
  ProgressBarOptions(int64_t total) : total_(total) {}
  TORCH_ARG(int64_t, total);
  /// What was done before, in a resumed run. It does not count toward the speed.
  TORCH_ARG(int64_t, initial) = 0;
  TORCH_ARG(std::string, label);
  /// What is counted, for the speed.
  TORCH_ARG(std::string, unit) = "it";
  /// Standard error unless set.
  TORCH_ARG(StreamPointer, stream) = nullptr;
  /// Whether to redraw one line. Unless set, only on a terminal.
  TORCH_ARG(std::optional<bool>, redraw);
  /// Seconds between updates: a tenth when redrawing and ten otherwise, unless set.
  TORCH_ARG(std::optional<double>, interval);
};

/// Shows progress, speed, the time left and figures of your choice: as a bar on a terminal, and as plain lines in a
/// log.
class ProgressBar {
 public:
  /// A number to show beside the bar, such as `{"loss", 0.25}`.
  struct Figure {
    std::string_view name;
    double value;
  };

  explicit ProgressBar(const ProgressBarOptions& options);
  ProgressBar(ProgressBar&&) noexcept;
  /// Finishes.
  ~ProgressBar();

  /// Counts `count` more as done. A figure is shown as its recent mean, weighted by the counts.
  void advance(int64_t count = 1, std::initializer_list<Figure> figures = {});
  /// Shows the final state and ends the line.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback::logging
#pragma GCC visibility pop
