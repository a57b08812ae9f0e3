#pragma once

#include <cstdint>

#include "cuda/common/vectors.h"
#include "pullback/kernels/philox_state.h"

namespace pullback::kernels::gpu {

using PhiloxBlock = Vector<uint32_t>;

__device__ inline PhiloxBlock philox(PhiloxState philox_state, uint64_t counter) {
  const auto low = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  const auto high = [](uint64_t bits) { return static_cast<uint32_t>(bits >> 32); };
  PhiloxBlock x{low(counter), high(counter), low(philox_state.number), high(philox_state.number)};
#pragma unroll
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{x[0]} * 0xD2511F53u, second = uint64_t{x[2]} * 0xCD9E8D57u;
    x = {high(second) ^ x[1] ^ (low(philox_state.seed) + round * 0x9E3779B9u), low(second),
         high(first) ^ x[3] ^ (high(philox_state.seed) + round * 0xBB67AE85u), low(first)};
  }
  return x;
}

}  // namespace pullback::kernels::gpu
