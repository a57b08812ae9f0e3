#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "debug/mode_checks.h"
#include "debug/settings.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/anomaly.h"
#include "pullback/engine/internal/op.h"

namespace pullback {

constinit std::atomic<unsigned> debug::wanted_checks{0}, debug::settings_generation{0};

namespace autograd {
namespace {

using namespace debug;

constexpr int kCheckCount = 4;

unsigned checks_for(AnomalyOptions options) {
  const bool reads_values = options.check_nan || options.stop_on_infinity || options.stop_in_forward;
  return kStacks | (reads_values ? kNans : 0u) | (options.stop_on_infinity ? kStopOnInfinity : 0u) |
         (options.stop_in_forward ? kStopInForward : 0u);
}

// Guards on different threads may end in any order, so each check counts those that want it.
class Requests {
 public:
  void set(unsigned checks) {
    std::unique_lock lock(mutex_);
    setting_ = checks;
    overruled_ = checks == 0;
    publish(lock);
  }

  void count_guard(unsigned checks, int change) {
    std::unique_lock lock(mutex_);
    for (int bit = 0; bit < kCheckCount; ++bit) guards_[bit] += checks >> bit & 1 ? change : 0;
    if (change > 0) overruled_ = false;
    publish(lock);
  }

 private:
  void publish(std::unique_lock<std::mutex>& lock) {
    unsigned checks = setting_;
    for (int bit = 0; bit < kCheckCount; ++bit) checks |= guards_[bit] > 0 && !overruled_ ? 1 << bit : 0;
    const unsigned before = wanted_checks.exchange(checks);
    watch::watchers += (checks != 0) - (before != 0);
    waits_after_launches = checks != 0;
    settings_generation += checks != before;
    lock.unlock();
    if (before && !checks) Suspicion::close_all();
  }

  std::mutex& mutex_ = new_global_mutex();
  unsigned setting_ = 0;
  int guards_[kCheckCount] = {};
  bool overruled_ = false;  // set_enabled(false) wins over the guards that were alive then.
};

Requests& requests() {
  static Requests& made = *new Requests;
  return made;
}

bool read_environment() {
  const char* setting = std::getenv("PULLBACK_ANOMALY");
  std::string_view rest = setting ? setting : "";
  if (rest.empty() || rest == "0") return false;
  AnomalyOptions options;
  while (!rest.empty()) {
    const std::string_view word = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), word.size() + 1));
    options.stop_on_infinity |= word == "inf";
    options.stop_in_forward |= word == "forward";
    if (word != "1" && word != "inf" && word != "forward")
      logging::log(logging::Level::Warn, "PULLBACK_ANOMALY has \"{}\"; it takes 0, 1, inf and forward. Taken as 1.",
                   word);
  }
  AnomalyMode::enable(options);
  return true;
}

[[maybe_unused]] const bool set_by_environment = read_environment();

}  // namespace

bool AnomalyMode::is_enabled() { return checks(kStacks); }
bool AnomalyMode::should_check_nan() { return checks(kNans) || !is_enabled(); }
void AnomalyMode::set_enabled(bool enabled, bool check_nan) { requests().set(enabled ? checks_for({check_nan}) : 0); }
void AnomalyMode::enable(AnomalyOptions options) { requests().set(checks_for(options)); }

DetectAnomalyGuard::DetectAnomalyGuard(AnomalyOptions options) : options_(options) {
  requests().count_guard(checks_for(options_), 1);
}

DetectAnomalyGuard::~DetectAnomalyGuard() { requests().count_guard(checks_for(options_), -1); }

}  // namespace autograd
}  // namespace pullback
