#include "pullback/train/log/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <vector>

#include "pullback/engine/internal/op.h"

namespace pullback::logging {
namespace {

using Clock = std::chrono::steady_clock;

// The terminal behind a stream, or -1.
int terminal_of(const std::ostream& stream) {
  const int descriptor = &stream == &std::cout                            ? STDOUT_FILENO
                         : &stream == &std::cerr || &stream == &std::clog ? STDERR_FILENO
                                                                          : -1;
  const char* kind = std::getenv("TERM");
  return descriptor >= 0 && ::isatty(descriptor) && !(kind && kind == std::string_view("dumb")) ? descriptor : -1;
}

size_t columns_of(int terminal) {
  winsize size{};
  return terminal >= 0 && ::ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string without_control_codes(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

// At most `count` bytes, without splitting a character.
std::string cut_to(std::string text, size_t count) {
  if (text.size() <= count) return text;
  while (count > 0 && (text[count] & 0xc0) == 0x80) --count;
  return text.erase(count);
}

std::string clock_text(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e9));
  return whole < 3600 ? message("{}:{:02}", whole / 60, whole % 60)
                      : message("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// A mean that forgets: each value's weight shrinks by a twentieth with every later one.
struct RecentMean {
  void add(double value, double count) {
    if (!std::isfinite(sum)) sum = weight = 0;
    sum = 0.95 * sum + value * count;
    weight = 0.95 * weight + count;
  }

  std::string name;
  double sum = 0, weight = 0;
};

}  // namespace

struct ProgressBar::State {
  explicit State(const ProgressBarOptions& options) : options(options) {}

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

  std::string figures_text(double seconds) const {
    std::string text = message("{}/{}", done, options.total());
    for (const RecentMean& mean : means) text += message("  {} {:#.4g}", mean.name, mean.sum / mean.weight);
    const double speed = seconds > 0 ? static_cast<double>(done - options.initial()) / seconds : 0;
    text += message("  {:.{}f} {}/s", speed, speed < 100 ? 1 : 0, options.unit());
    if (finished) return text + "  in " + clock_text(seconds);
    const auto remaining = static_cast<double>(std::max<int64_t>(options.total() - done, 0));
    return speed > 0 ? text + "  " + clock_text(remaining / speed) + " left" : text;
  }

  void show(double seconds) {
    const double share = done >= options.total() ? 1 : static_cast<double>(done) / static_cast<double>(options.total());
    const std::string head = without_control_codes(
        message("{}{}{:3}% ", options.label(), options.label().empty() ? "" : " ", static_cast<int>(100 * share)));
    const std::string tail = " " + without_control_codes(figures_text(seconds));
    if (redraws) {
      // A line that reaches the last column wraps, and could not be redrawn.
      const size_t room = columns_of(terminal) - 1;
      // Whole steps keep the bar steady while the figures change in length.
      const size_t cells = std::min<size_t>((room - std::min(room, head.size() + tail.size())) / 5 * 5, 30);
      std::string bar;
      for (size_t i = 0; i < cells; ++i)
        bar += static_cast<double>(i + 1) <= share * static_cast<double>(cells) ? "█" : "░";
      stream << "\r" + (cells ? head + bar + tail : cut_to(head + tail, room)) + "\x1b[K" + (finished ? "\n" : "");
    } else {
      stream << head + tail + "\n";
    }
    stream.flush();
    shown_at = seconds;
  }

  const ProgressBarOptions options;
  std::ostream& stream = options.stream() ? *options.stream() : std::cerr;
  const int terminal = terminal_of(stream);
  const bool redraws = options.redraw().value_or(terminal >= 0);
  const double interval = options.interval().value_or(redraws ? 0.1 : 10);
  const Clock::time_point start = Clock::now();
  int64_t done = options.initial();
  std::vector<RecentMean> means;
  double shown_at = 0;
  bool finished = false;
};

ProgressBar::ProgressBar(const ProgressBarOptions& options) {
  PULLBACK_OP("ProgressBar");
  PULLBACK_CHECK(options.total() >= 0 && options.initial() >= 0, ValueError,
                 "total and initial must not be negative, but they are {} and {}.", options.total(), options.initial());
  state_ = std::make_unique<State>(options);
  if (state_->redraws) state_->show(0);
}

ProgressBar::ProgressBar(ProgressBar&&) noexcept = default;

ProgressBar::~ProgressBar() {
  try {
    finish();
  } catch (const std::exception&) {
    // The stream was set to throw, and there is nobody left to tell.
  }
}

void ProgressBar::advance(int64_t count, std::initializer_list<Figure> figures) {
  PULLBACK_OP("ProgressBar::advance");
  if (!state_ || state_->finished) return;
  PULLBACK_CHECK(count >= 0 && count <= INT64_MAX - state_->done, ValueError, "the bar cannot advance by {}.", count);
  state_->done += count;
  std::vector<RecentMean>& means = state_->means;
  for (const Figure& figure : figures) {
    auto mean = std::find_if(means.begin(), means.end(), [&](const RecentMean& m) { return m.name == figure.name; });
    if (mean == means.end()) mean = means.insert(mean, {std::string(figure.name)});
    mean->add(figure.value, static_cast<double>(std::max<int64_t>(count, 1)));
  }
  if (const double seconds = state_->elapsed(); seconds - state_->shown_at >= state_->interval) state_->show(seconds);
}

void ProgressBar::finish() {
  if (state_ && !std::exchange(state_->finished, true)) state_->show(state_->elapsed());
}

}  // namespace pullback::logging
