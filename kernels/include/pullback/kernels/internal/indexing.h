#pragma once

#include <cstdint>
#include <optional>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Kernels that follow positions. Positions are int64, and the caller has checked them.
namespace pullback::kernels {

/// Each element of `out` is the one that lies `index * step` elements after its counterpart in `from`, which has a
/// stride of zero along whatever `index` chooses. `index` broadcasts.
extern Kernel<void(Out out, In from, In index, int64_t step)> gather;

/// All but `Assign` are for float32, float64 and int64. The extremes let NaN win.
enum class Combine : uint8_t { Assign, Add, Multiply, Max, Min };

/// The reverse of `gather`; `index` and `values` broadcast. Values for one element arrive in row-major order.
extern Kernel<void(InOut to, In index, int64_t step, In values, Combine combine)> scatter;

/// Adds row `from[i]` of `table`, times `scales[i]` if there are scales, to row `to[i]` of zeros, in order. All are
/// contiguous, and the numbers are float32 or float64.
extern Kernel<void(Out out, In to, In table, In from, In scales)> sum_rows;

/// An element that is not from `lowest` to `highest`: the first in memory. Waits for the device.
extern Kernel<std::optional<int64_t>(In index, int64_t lowest, int64_t highest)> index_outside;

/// `out = major * size + index`, where a negative index counts back from `size`. Both broadcast.
extern Kernel<void(Out out, In major, In index, int64_t size)> fold_positions;
/// Turns row-major positions among `sizes` into offsets along `strides`.
extern Kernel<void(Out out, In positions, const Dims& sizes, const Dims& strides)> offsets_of;
/// Turns ascending row-major positions among `sizes` into one row of coordinates for each dimension. Both are
/// contiguous.
extern Kernel<void(Out out, In positions, const Dims& sizes)> coordinates_of;

/// For a contiguous bool mask: how many elements are true, which waits for the device, and then where they are.
extern Kernel<int64_t(In mask)> count_true;
extern Kernel<void(Out out, In mask)> true_positions;

}  // namespace pullback::kernels
#pragma GCC visibility pop
