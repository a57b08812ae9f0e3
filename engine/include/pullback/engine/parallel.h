#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/kernels/threads.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Calls `body(first, last)` on pieces of `[begin, end)` that hold at least `grain` items, on several threads, in the
/// caller's modes and on its streams. The pieces depend on the thread count, so each item's result must not depend on
/// its piece; the gradients of a graph that the items build then do not either. The first exception is rethrown once
/// every piece that had started has ended.
void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace pullback
#pragma GCC visibility pop
