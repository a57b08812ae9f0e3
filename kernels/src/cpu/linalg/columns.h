#pragma once

#include <cstdint>

#include "cpu/gemm/gemm.h"

/// What the large factorisations are built from. No result depends on the thread count or on an address.
namespace pullback::kernels::columns {

/// A matrix of doubles with contiguous columns, in memory that it does not own.
struct Matrix {
  double* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;

  double& operator()(int64_t i, int64_t j) const { return data[i + j * stride]; }
  Matrix block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i + j * stride, height, width, stride};
  }
  Matrix from(int64_t i, int64_t j) const { return block(i, j, rows - i, columns - j); }
  MatrixRef<const double> plain() const { return {data, 1, stride}; }
  MatrixRef<const double> transposed() const { return {data, stride, 1}; }
};

/// `c = a * b`, or `c -= a * b`, over `depth` terms and on several threads.
void multiply(Matrix c, MatrixRef<const double> a, MatrixRef<const double> b, int64_t depth);
void subtract_product(Matrix c, MatrixRef<const double> a, MatrixRef<const double> b, int64_t depth);

/// Turns a pair of columns (x, y) into (cos x + sin y, cos y - sin x).
struct Rotation {
  double cos;
  double sin;
};

/// The part of a column of a symmetric matrix `a` that lies below the diagonal, and the same rows of four vectors.
struct SymmetricColumn {
  int64_t count;
  double* a;
  const double *v, *w, *x;
  double* y;
};

struct Loops {
  double (*dot)(const double* x, const double* y, int64_t count);
  /// `y -= factor * x`.
  void (*subtract_scaled)(double* y, double factor, const double* x, int64_t count);
  /// `a -= v * w_j + w * v_j`, then `y += a * x_j`. Returns the sum of `a * x`.
  double (*update_and_multiply)(SymmetricColumn column, double v_j, double w_j, double x_j);
  /// Rotation k turns columns k and k + 1 of a contiguous matrix of `strip_rows` rows.
  void (*rotate)(double* strip, const Rotation* rotations, int64_t count);
  int64_t strip_rows;
};

/// Those of the best target that this processor has.
const Loops& loops();

}  // namespace pullback::kernels::columns
