#pragma once

#include "pullback/engine/internal/op.h"

// Note [A sparse gradient]
// It is a matrix with a dense geometry and no memory of its own: some rows of values, and the row of the matrix that
// each is added to. No kernel knows of it. Whatever needs its memory, as every op does, turns it into the dense matrix
// under all its handles, and so it stays. Only code that asks `is_sparse()` first sees the rows.
#pragma GCC visibility push(default)
namespace pullback::sparse {

/// Contiguous tensors without history, on one device.
struct Rows {
  Tensor indices;             ///< int64 `[n]`, all in range.
  Tensor values;              ///< `[n, width]`.
  bool is_coalesced = false;  ///< The indices rise strictly.
};

/// A sparse matrix of `height` rows.
Tensor make(Rows rows, int64_t height);
/// Handles of the caller's own, since another thread may be replacing them.
Rows rows_of(const Tensor& gradient);
/// Replaces the rows of a sparse gradient, under all its handles.
void set_rows(const Tensor& gradient, Rows rows);

/// Each index once. Its values are added in their order, in float32 or float64. Waits for the device.
Rows coalesced(const Rows& rows);

/// The numbers that a tensor holds: the values of a sparse one, and else itself.
inline Tensor stored_values(const Tensor& tensor) { return tensor.is_sparse() ? rows_of(tensor).values : tensor; }
/// The same with each element once, as a norm needs them. Those of a sparse tensor may be a copy.
inline Tensor distinct_values(const Tensor& tensor) {
  return tensor.is_sparse() ? coalesced(rows_of(tensor)).values : tensor;
}

void turn_dense(const Tensor& gradient);
inline const Tensor& ensure_dense(const Tensor& tensor) {
  if (tensor.is_sparse()) [[unlikely]]
    turn_dense(tensor);
  return tensor;
}

}  // namespace pullback::sparse
#pragma GCC visibility pop
