#pragma once

#include <cstdint>

#include "pullback/kernels/internal/view.h"

/// Searches for NaNs and infinities in a view of any floating dtype. These wait for the view's stream.
namespace pullback::kernels {

/// Runs at the speed of memory.
bool all_finite(const View& view);

struct Census {
  struct Tally {
    int64_t count = 0;
    int64_t first = -1;  ///< A row-major position.
  };
  Tally nans, infinities;
};

Census take_census(const View& view);

}  // namespace pullback::kernels
