#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "pullback/allocator/internal/stream_observer.h"

namespace pullback::debug {

/// One timed piece of work on this thread.
struct Span {
  enum class Kind : uint8_t {
    Forward,
    Backward,
    Inner,  ///< Drawn but not counted: an op inside a node, or the call of backward itself.
    Stream,
  };

  Kind kind;
  std::string_view name;
  CallSite site;
  Instant start, end;
  Instant::duration nested{};  ///< The part that other counted spans took.
  int64_t bytes = 0;
};

extern std::atomic<int> running_profilers;
inline bool profiling() { return running_profilers.load(std::memory_order_relaxed) != 0; }

void record_span(const Span& span);

}  // namespace pullback::debug
