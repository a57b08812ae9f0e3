#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/gemm/gemm.h"
#include "pullback/kernels/internal/scratch.h"

/// What the factorisations are built from. No result depends on the thread count or on an address.
namespace pullback::kernels::columns {

/// A matrix of floats or doubles with contiguous columns, in memory that it does not own.
template <class T>
struct MatrixOf {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;

  T& operator()(int64_t i, int64_t j) const { return data[i + j * stride]; }
  MatrixOf block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i + j * stride, height, width, stride};
  }
  MatrixOf from(int64_t i, int64_t j) const { return block(i, j, rows - i, columns - j); }
  MatrixRef<T> ref() const { return {data, 1, stride}; }
  MatrixRef<const T> plain() const { return {data, 1, stride}; }
  MatrixRef<const T> transposed() const { return {data, stride, 1}; }

  void set_identity() const {
    for (int64_t j = 0; j < columns && rows > 0; ++j) {
      std::fill_n(&(*this)(0, j), rows, T(0));
      if (j < rows) (*this)(j, j) = 1;
    }
  }
  template <class From>
  void assign(MatrixOf<From> other) const {
    for (int64_t j = 0; j < columns; ++j) std::copy_n(&other(0, j), rows, &(*this)(0, j));
  }
};

/// A matrix in uninitialised memory of its own.
template <class T>
class Workspace : public MatrixOf<T> {
 public:
  // Long columns start on cache lines, an odd number apart, so that a row does not fall into a few cache sets.
  Workspace(int64_t rows, int64_t columns)
      : MatrixOf<T>{nullptr, rows, columns, rows < 4 * kLine ? rows : ((rows + kLine - 1) / kLine | 1) * kLine},
        memory_(this->stride * columns) {
    this->data = memory_.data();
  }

 private:
  static constexpr int64_t kLine = 64 / sizeof(T);

  Scratch<T> memory_;
};

using Matrix = MatrixOf<double>;

/// `c = a * b`, or `c -= a * b`, over `depth` terms and on several threads.
template <class T>
void multiply(MatrixOf<T> c, MatrixRef<const T> a, MatrixRef<const T> b, int64_t depth);
template <class T>
void subtract_product(MatrixRef<T> c, int64_t rows, int64_t columns, MatrixRef<const T> a, MatrixRef<const T> b,
                      int64_t depth);
template <class T>
void subtract_product(MatrixOf<T> c, MatrixRef<const T> a, MatrixRef<const T> b, int64_t depth) {
  subtract_product(c.ref(), c.rows, c.columns, a, b, depth);
}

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

/// The widest strip of any target, in bytes.
inline constexpr int64_t kMaxStripBytes = 256;

template <class T>
struct Loops {
  T dot(const T* x, const T* y, int64_t count) const {
    if (count > kShort) return long_dot(x, y, count);
    T sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += x[i] * y[i];
    return sum;
  }
  /// `y -= factor * x`.
  void subtract_scaled(T* y, T factor, const T* x, int64_t count) const {
    if (count > kShort) return long_subtract_scaled(y, factor, x, count);
    for (int64_t i = 0; i < count; ++i) y[i] -= factor * x[i];
  }
  void divide(T* x, T divisor, int64_t count) const {
    if (count > kShort) return long_divide(x, divisor, count);
    for (int64_t i = 0; i < count; ++i) x[i] /= divisor;
  }
  /// Where the first of the largest magnitudes is. A NaN counts only if it comes first.
  int64_t find_largest(const T* x, int64_t count) const {
    if (count > kShort) return long_find_largest(x, count);
    return std::max_element(x, x + count, [](T a, T b) { return std::abs(a) < std::abs(b); }) - x;
  }

  /// A load of a partial vector waits for the stores before it, so a short column is quicker element by element.
  static constexpr int64_t kShort = 8;

  T (*long_dot)(const T*, const T*, int64_t);
  void (*long_subtract_scaled)(T*, T, const T*, int64_t);
  void (*long_divide)(T*, T, int64_t);
  int64_t (*long_find_largest)(const T*, int64_t);
  /// Solves with a lower triangle of `order` rows, for the `strip_rows` sides in each of the rows, `step` apart.
  void (*substitute)(T* strip, int64_t step, MatrixRef<const T> lower, int64_t order, bool unit_diagonal);
  /// `a -= v * w_j + w * v_j`, then `y += a * x_j`. Returns the sum of `a * x`.
  double (*update_and_multiply)(SymmetricColumn column, double v_j, double w_j, double x_j);
  /// `a -= w * u_j`. Returns the sum of `a * v`.
  double (*update_and_dot)(double* a, const double* w, double u_j, const double* v, int64_t count);
  /// `a -= v * step`, then `y += a * x_j`.
  void (*update_and_add)(double* a, const double* v, double step, double* y, double x_j, int64_t count);
  /// Rotation k turns columns k and k + 1 of a contiguous matrix of `strip_rows` rows.
  void (*rotate)(T* strip, const Rotation* rotations, int64_t count);
  int64_t strip_rows;
};

/// Those of the best target that this processor has.
template <class T = double>
const Loops<T>& loops();

}  // namespace pullback::kernels::columns
