#pragma once

#include <tuple>

#include "pullback/engine/internal/record.h"

/// What the ops on batches of matrices share.
namespace pullback::matrices {

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

/// Require a floating tensor of at least two dimensions.
void check_matrices(const Tensor& a);
void check_square(const Tensor& a);
/// Requires a square `a` and a `b` of its dtype that fit `a x = b`, or `x a = b` unless `left`.
void check_system(const Tensor& a, const Tensor& b, bool left);
/// Whether the right-hand side `b` is a batch of vectors.
bool holds_vectors(const Tensor& a, const Tensor& b);

inline IntArrayRef batch_of(const Tensor& a) { return a.sizes().slice(0, a.dim() - 2); }
Dims joined(IntArrayRef batch, IntArrayRef sizes);
/// Column-major, as libtorch's factors are.
Tensor allocate_matrices(IntArrayRef batch, int64_t rows, int64_t columns, const Tensor& like);
inline Tensor allocate_info(IntArrayRef batch, const Tensor& like) { return allocate(batch, kInt, like.device()); }
/// What stands for a part that was not asked for.
inline Tensor nothing_like(const Tensor& like) { return allocate({0}, like.scalar_type(), like.device()); }
Tensor identity_like(const Tensor& square);

/// `a` for a kernel, broadcast to `batch`.
StridedView over_batch(const Tensor& a, IntArrayRef batch);
StridedView transposed_view(const Tensor& a);

/// Throws `LinAlgError` for the first matrix whose code is not zero. `problem` may show the code with `{}`.
void check_info(const Tensor& info, const char* problem);

/// A number for each matrix, shaped to broadcast over it.
inline Tensor per_matrix(const Tensor& numbers) { return numbers.unsqueeze(-1).unsqueeze(-1); }

}  // namespace pullback::matrices
