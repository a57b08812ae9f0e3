#pragma once

/// \file
/// `einsum`, `tensordot`, and the distances between sets of points.

#include <optional>
#include <string_view>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Sums products of the operands over the subscripts that the output lacks, as in "bij,bjk->bik". Without "->" the
/// output has the subscripts that appear once, in alphabetical order. "..." stands for dimensions that broadcast.
/// Operands are contracted from the left, or in the order of `path`: pairs of positions in the list of remaining
/// operands, each product joining the end of that list.
Tensor einsum(std::string_view equation, TensorList tensors, OptionalIntArrayRef path = std::nullopt);

/// Contracts each of `dims_self` with its partner in `dims_other`.
PULLBACK_WITH_OUT(tensordot, const Tensor& self, const Tensor& other, IntArrayRef dims_self, IntArrayRef dims_other);

/// The `p`-norm distance from each row of `x1` to each row of `x2`; batch dimensions broadcast. Coincident points are
/// at distance zero exactly and get no gradient, whatever `compute_mode` (0, 1 or 2) says.
Tensor cdist(const Tensor& x1, const Tensor& x2, double p = 2, std::optional<int64_t> compute_mode = std::nullopt);
/// The distances between rows `i < j` of a matrix, in row-major order.
Tensor pdist(const Tensor& self, double p = 2);

}  // namespace pullback
#pragma GCC visibility pop
