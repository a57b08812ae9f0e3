#pragma once

#include <cstdint>
#include <vector>

#include "pullback/core/strided_view.h"
#include "pullback/kernels/internal/non_finite.h"

/// Slow, simple access to elements on any device. It calls no op, so the tools that watch ops can use it.
namespace pullback::debug {

/// Under vmap it finds the first example with a NaN, or else an infinity, and counts in that one alone. Elements are
/// read from that example from then on.
kernels::Census census_of(const StridedView& view);

/// The elements of `view`, broadcast to `sizes`, in row-major order.
std::vector<double> read_elements(const StridedView& view, IntArrayRef sizes);
/// `index` counts in a shape that `view` broadcasts to.
double read_element(const StridedView& view, IntArrayRef index);

/// Of a floating view. It is NaN if an element is, and zero if there is none.
double largest_magnitude(const StridedView& view);
/// The largest element at each position along `dim`, of a view that has some.
std::vector<double> peaks_along(const StridedView& view, int64_t dim);

std::vector<int64_t> index_of(int64_t position, IntArrayRef sizes);

/// Fills a floating view with a NaN whose bits no computation on numbers gives.
void poison(const StridedView& view);
bool is_poison(const StridedView& view, IntArrayRef index);

}  // namespace pullback::debug
