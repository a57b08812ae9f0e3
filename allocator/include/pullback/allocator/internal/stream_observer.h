#pragma once

#include <atomic>
#include <chrono>

#include "pullback/allocator/stream.h"
#include "pullback/core/call_site.h"

#pragma GCC visibility push(default)
namespace pullback {

using Instant = std::chrono::steady_clock::time_point;

/// While it is set, a stream's thread calls it after each kernel or copy.
extern std::atomic<void (*)(Stream stream, CallSite site, Instant start, Instant end)> stream_observer;

}  // namespace pullback
#pragma GCC visibility pop
