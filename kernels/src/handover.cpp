// Cores that share a cache pass data several times as fast as those that do not, and a virtual machine's cores move
// about. So the time of a hand-over is measured, now and then.
#include "handover.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "pullback/core/internal/entry.h"
#include "pullback/kernels/internal/arena.h"

namespace pullback::arena {
namespace {

using Clock = std::chrono::steady_clock;

// The work's description, its operands and its result cross between the caches too.
constexpr double kRoundTripsToRepay = 10;
constexpr double kLongestRoundTrip = 500;
constexpr int kAnswersPerMeasurement = 256;

PULLBACK_THREAD_LOCAL int answers_left = 0;
PULLBACK_THREAD_LOCAL double round_trip = 0;

struct Echo final : SharedWork {
  bool help() noexcept override { return !answered.exchange(true, std::memory_order_relaxed); }
  std::atomic<bool> answered{false};
};

double time_round_trip() {
  const auto start = Clock::now();
  const auto nanoseconds = [start] { return std::chrono::duration<double, std::nano>(Clock::now() - start).count(); };
  Echo echo;
  const Offer offer(echo, Grain::Loop);
  while (!echo.answered.load(std::memory_order_relaxed) && nanoseconds() < kLongestRoundTrip) {
  }
  return nanoseconds();
}

}  // namespace

bool repays_handover(double nanoseconds) {
  if (!has_idle_helper()) return false;
  if (--answers_left < 0) {
    answers_left = kAnswersPerMeasurement;
    round_trip = std::min({time_round_trip(), time_round_trip(), time_round_trip()});
  }
  return round_trip < kLongestRoundTrip && nanoseconds > kRoundTripsToRepay * round_trip;
}

}  // namespace pullback::arena
