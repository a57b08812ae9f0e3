#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Checks of indices for an accelerator, whose host must not wait for the verdict. Each copies its indices with zero in
/// place of any that is out of range, so that later kernels can trust them, and the device's next synchronisation
/// throws for the first of those. Until then no kernel changes a tensor in place. The views are int64 and dense with
/// the same strides, and the limit is positive.
namespace pullback::kernels {

/// If it `wraps`, a negative index counts back from `size`.
extern Kernel<void(Out out, In index, int64_t size, bool wraps)> check_positions;

/// A label that is `ignored` stays. `count`, a single int64, receives how many are not.
extern Kernel<void(Out out, Out count, In labels, int64_t classes, int64_t ignored)> check_labels;

}  // namespace pullback::kernels
#pragma GCC visibility pop
