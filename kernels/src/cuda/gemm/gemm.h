#pragma once

#include <cstdint>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/view.h"

namespace pullback::kernels::gpu {

/// A batch of matrices, with strides in elements.
struct Matrices {
  void* data;
  int64_t rows, columns;
  int64_t batch_stride, row_stride, column_stride;

  Matrices transposed() const { return {data, columns, rows, batch_stride, column_stride, row_stride}; }
  /// BLAS's own layout: each column is packed, and no two overlap.
  bool is_column_major() const { return (rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows); }
  bool suits_blas() const { return is_column_major() || transposed().is_column_major(); }
};

/// `c = alpha * a b + beta * c` for each of `batch` products. Nothing is empty, and each operand `suits_blas`. If
/// `beta` is zero, `c` is not read.
struct Gemm {
  Device device;
  ScalarType dtype;
  int64_t batch;
  Matrices c, a, b;
  Scalar alpha, beta;

  /// BLAS writes column-major results alone, and a row-major one is the column-major product of the transposes.
  Gemm with_column_major_result() const {
    if (c.is_column_major()) return *this;
    return {device, dtype, batch, c.transposed(), b.transposed(), a.transposed(), alpha, beta};
  }
};

/// For the floating dtypes that `libraries_take`.
void gemm_with_cublas(const Gemm& gemm);
/// `c = alpha * a b + bias`, where the bias is a packed vector along the dimension in which `c` is packed. Does nothing
/// and returns false for a case that cuBLASLt does not take.
bool gemm_and_bias_with_cublas(const Gemm& gemm, const View& bias);
/// For int64, which cuBLAS lacks.
void gemm_of_integers(const Gemm& gemm);

}  // namespace pullback::kernels::gpu
