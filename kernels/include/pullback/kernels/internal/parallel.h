#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/kernels/threads.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// Calls `body(first, last)` on pieces of `[begin, end)` that hold at least `grain` items, as oneTBB tasks. No item's
/// result may depend on its piece. A loop inside another stays on its thread. The first exception is rethrown once
/// every piece that had started has ended.
void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

/// How many threads work that starts here may have: one inside a loop and in a forked child.
int available_threads();

/// The cores that the process may use, and the most of them that its container's quota lets it keep busy.
int available_cores();

}  // namespace pullback::kernels
#pragma GCC visibility pop
