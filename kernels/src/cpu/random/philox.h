#pragma once

#include <cstdint>

/// The vectorised half of the random kernels. Counts are multiples of `kRandomGroup`.
namespace pullback::kernels::philox {

/// The words that are transformed together: twice the widest vector, so no result depends on the width.
inline constexpr int64_t kRandomGroup = 32;

/// Each turns `count` words into as many floats.
void to_uniform(const uint32_t* words, int64_t count, float* out, float low, float high, float highest);
void to_normal(const uint32_t* words, int64_t count, float* out, float mean, float deviation);
void to_exponential(const uint32_t* words, int64_t count, float* out, float mean);
/// `value` where the word's upper 31 bits are at most `last_hit`, else zero.
void to_bernoulli(const uint32_t* words, int64_t count, float* out, int32_t last_hit, float value);

}  // namespace pullback::kernels::philox
