#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"

namespace pullback::kernels {

/// Calls `body`, which must not throw, on ranges that cover `[0, count)`, on up to `threads` threads.
void run_ranges(int threads, int64_t count, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace pullback::kernels
