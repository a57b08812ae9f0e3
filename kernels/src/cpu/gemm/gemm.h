#pragma once

#include <cstdint>
#include <type_traits>

/// Matrix products on raw memory, for other CPU kernels.
namespace pullback::kernels {

/// The type in which products of `T` are summed: float for a 16-bit float, and otherwise `T` itself.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

/// Element (i, j) is at `data[i * row_stride + j * column_stride]`.
template <class T>
struct MatrixRef {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  MatrixRef transposed() const { return {data, column_stride, row_stride}; }
  /// The part that starts at element (i, j).
  MatrixRef from(int64_t i, int64_t j) const {
    return {data + i * row_stride + j * column_stride, row_stride, column_stride};
  }
  T& operator()(int64_t i, int64_t j) const { return data[i * row_stride + j * column_stride]; }
};

/// `c = alpha * a * b + beta * c` on this thread, for float and double. `a` is m by k, `b` is k by n, and the rows of
/// `c` are contiguous and `c_stride` apart. `c` is not read if `beta` is 0. Any strides of `a` are fast; `b` is read in
/// place if its rows are contiguous, and is otherwise transposed on each call.
template <class T>
void serial_gemm(int64_t m, int64_t n, int64_t k, T alpha, MatrixRef<const T> a, MatrixRef<const T> b, T beta, T* c,
                 int64_t c_stride);

}  // namespace pullback::kernels
