#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Searches for NaNs and infinities in a view of any floating dtype. These wait for the view's stream.
namespace pullback::kernels {

/// Runs at the speed of memory.
extern Kernel<bool(In view)> all_finite;

struct Census {
  struct Tally {
    int64_t count = 0;
    int64_t first = -1;  ///< A row-major position.
  };
  Tally nans, infinities;
};

extern Kernel<Census(In view)> take_census;

}  // namespace pullback::kernels
#pragma GCC visibility pop
