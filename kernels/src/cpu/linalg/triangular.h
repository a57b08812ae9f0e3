#pragma once

#include "cpu/linalg/columns.h"

namespace pullback::kernels::columns {

/// One triangle of a square matrix of any strides. The rest is never read.
template <class T>
struct Triangle {
  MatrixRef<const T> elements;
  int64_t order;
  bool upper;
  bool unit_diagonal;
};

/// Replaces `b`, which has that many columns and any strides, with the `x` of `a x = b`.
template <class T>
void divide_by_triangle(MatrixRef<T> b, int64_t columns, const Triangle<T>& a);

/// Where a recursion cuts a side of more than `2 * unit`: near the middle, but after whole vectors.
constexpr int64_t halfway(int64_t side, int64_t unit = 16) { return (side + unit) / (2 * unit) * unit; }

}  // namespace pullback::kernels::columns
