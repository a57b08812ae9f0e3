#pragma once

#include <atomic>

#include "graph/thread_modes.h"

namespace pullback::debug {

/// What anomaly mode is asked to do at the moment.
enum Check : unsigned { kStacks = 1, kNans = 2, kStopOnInfinity = 4, kStopInForward = 8 };

extern std::atomic<unsigned> wanted_checks;
/// Changes whenever the checks do.
extern std::atomic<unsigned> settings_generation;

inline bool checks(Check check) { return (wanted_checks.load(std::memory_order_relaxed) | modes.checks) & check; }

}  // namespace pullback::debug
