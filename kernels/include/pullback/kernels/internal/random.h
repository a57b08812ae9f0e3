#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "pullback/kernels/internal/dispatch.h"
#include "pullback/kernels/philox_state.h"

#pragma GCC visibility push(default)
/// Draws from Philox 4x32-10. Every view is contiguous and, unless a kernel says otherwise, float32 or float64. An
/// element depends on the Philox state and its own position alone, and has the same bits on every SIMD target.
namespace pullback::kernels {

/// Blocks `first` to `first + count` of the Philox state's stream, as four words each. `count` is a multiple of 8.
void philox_blocks(PhiloxState philox_state, uint64_t first, int64_t count, uint32_t* words);

/// An event of probability `p` happens where the upper 31 bits of a word are at most this.
inline int32_t last_hit_for(double p) { return static_cast<int32_t>(std::llround(p * 0x1p31) - 1); }

/// From `low` up to `high`, but never above `highest`, which rounding might otherwise pass.
extern Kernel<void(Out out, PhiloxState philox_state, double low, double high, double highest)> draw_uniform;
extern Kernel<void(Out out, PhiloxState philox_state, double mean, double deviation)> draw_normal;
/// Never zero.
extern Kernel<void(Out out, PhiloxState philox_state, double rate)> draw_exponential;
/// `value` with probability `p`, else zero.
extern Kernel<void(Out out, PhiloxState philox_state, double p, double value)> draw_bernoulli;

/// For float64 alone.
extern Kernel<void(Out out, PhiloxState philox_state, double median, double sigma)> draw_cauchy;
extern Kernel<void(Out out, PhiloxState philox_state, double p)> draw_geometric;
extern Kernel<void(Out out, PhiloxState philox_state, In rates)> draw_poisson;
/// The logarithms of gamma draws. The shapes are positive and finite.
extern Kernel<void(Out out, PhiloxState philox_state, In shapes)> draw_log_gamma;

/// For int64 alone. Both bounds are included.
extern Kernel<void(Out out, PhiloxState philox_state, int64_t lowest, int64_t highest)> draw_integers;
extern Kernel<void(Out out, PhiloxState philox_state)> draw_permutation;
/// Fills each row of `out` with positions in the same row of the matrix `weights`, whose sum is positive.
extern Kernel<void(Out out, PhiloxState philox_state, In weights)> draw_categories;

/// The first element that is NaN or not from `lowest` to `highest`, as its dtype rounds them. Waits for the device.
extern Kernel<std::optional<double>(In values, double lowest, double highest)> first_value_outside;

}  // namespace pullback::kernels
#pragma GCC visibility pop
