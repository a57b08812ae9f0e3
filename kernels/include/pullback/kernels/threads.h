#pragma once

#pragma GCC visibility push(default)
namespace pullback {

/// How many threads, the caller included, may work on one kernel or one backward pass. It starts as
/// `PULLBACK_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores that the process may use, within its container's CPU
/// quota. No result depends on it.
int get_num_threads();
void set_num_threads(int count);

}  // namespace pullback
#pragma GCC visibility pop
