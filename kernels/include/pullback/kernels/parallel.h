#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"

namespace pullback {

/// How many threads, the caller included, may work on one kernel or one backward pass. It starts as
/// `PULLBACK_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores that the process may use. No result depends on it.
int get_num_threads();
void set_num_threads(int count);

/// Calls `body(first, last)` on pieces of `[begin, end)` that hold at least `grain` items, on several threads. The
/// pieces depend on the thread count, so each item's result must not depend on its piece. The first exception is
/// rethrown once every piece that had started has ended.
void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace pullback
