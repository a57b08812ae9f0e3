#pragma once

#include <cstdint>
#include <optional>

#include "pullback/kernels/internal/view.h"

/// Kernels that follow positions. Positions are int64, and the caller has checked them.
namespace pullback::kernels {

/// Each element of `out` is the one that lies `index * step` elements after its counterpart in `from`, which has a
/// stride of zero along whatever `index` chooses. `index` broadcasts.
void gather(const View& out, const View& from, const View& index, int64_t step);

/// All but `Assign` are for float32, float64 and int64. The extremes let NaN win.
enum class Combine : uint8_t { Assign, Add, Multiply, Max, Min };

/// The reverse of `gather`; `index` and `values` broadcast. Values for one element arrive in row-major order.
void scatter(const View& to, const View& index, int64_t step, const View& values, Combine combine);

/// Adds row `from[i]` of `table`, times `scales[i]` if there are scales, to row `to[i]` of zeros, in order. All are
/// contiguous, and the numbers are float32 or float64.
void sum_rows(const View& out, const View& to, const View& table, const View& from, const View& scales);

/// An element that is not from `lowest` to `highest`: the first in memory. Waits for the device.
std::optional<int64_t> index_outside(const View& index, int64_t lowest, int64_t highest);

/// `out = major * size + index`, where a negative index counts back from `size`. Both broadcast.
void fold_positions(const View& out, const View& major, const View& index, int64_t size);
/// Turns row-major positions among `sizes` into offsets along `strides`.
void offsets_of(const View& out, const View& positions, const Dims& sizes, const Dims& strides);
/// Turns ascending row-major positions among `sizes` into one row of coordinates for each dimension. Both are
/// contiguous.
void coordinates_of(const View& out, const View& positions, const Dims& sizes);

/// For a contiguous bool mask: how many elements are true, which waits for the device, and then where they are.
int64_t count_true(const View& mask);
void true_positions(const View& out, const View& mask);

}  // namespace pullback::kernels
