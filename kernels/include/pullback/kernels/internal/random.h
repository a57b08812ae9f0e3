#pragma once

#include <cstdint>
#include <optional>

#include "pullback/kernels/internal/view.h"
#include "pullback/kernels/ticket.h"

/// Draws from Philox 4x32-10. Every view is contiguous and, unless a kernel says otherwise, float32 or float64. An
/// element depends on the ticket and its own position alone, and has the same bits on every SIMD target.
namespace pullback::kernels {

/// Blocks `first` to `first + count` of the ticket's stream, as four words each. `count` is a multiple of 8.
void philox_blocks(Ticket ticket, uint64_t first, int64_t count, uint32_t* words);

/// From `low` up to `high`, but never above `highest`, which rounding might otherwise pass.
void draw_uniform(const View& out, Ticket ticket, double low, double high, double highest);
void draw_normal(const View& out, Ticket ticket, double mean, double deviation);
/// Never zero.
void draw_exponential(const View& out, Ticket ticket, double rate);
/// `value` with probability `p`, else zero.
void draw_bernoulli(const View& out, Ticket ticket, double p, double value);

/// For float64 alone.
void draw_cauchy(const View& out, Ticket ticket, double median, double sigma);
void draw_geometric(const View& out, Ticket ticket, double p);
void draw_poisson(const View& out, Ticket ticket, const View& rates);

/// For int64 alone. Both bounds are included.
void draw_integers(const View& out, Ticket ticket, int64_t lowest, int64_t highest);
void draw_permutation(const View& out, Ticket ticket);
/// Fills each row of `out` with positions in the same row of the matrix `weights`, whose sum is positive.
void draw_categories(const View& out, Ticket ticket, const View& weights);

/// The first element that is NaN or not from `lowest` to `highest`, as its dtype rounds them. Waits for the device.
std::optional<double> first_value_outside(const View& values, double lowest, double highest);

}  // namespace pullback::kernels
