#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// One op's random numbers. `seed` is the Philox key and `number` half of its counter; the other half counts elements.
/// So a draw of any size takes one Philox state, and no element depends on the thread that computes it.
struct PhiloxState {
  uint64_t seed;
  uint64_t number;
};

}  // namespace pullback::kernels
#pragma GCC visibility pop
