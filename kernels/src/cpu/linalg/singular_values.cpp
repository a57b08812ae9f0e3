// Golub and Kahan's method: reflections make the matrix bidiagonal, and the implicit QR algorithm makes that diagonal.
// Its cost hardly depends on the spectrum.
#include "cpu/linalg/singular_values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "cpu/linalg/basis.h"
#include "cpu/linalg/householder.h"

namespace pullback::kernels::columns {
namespace {

/// Leaves the diagonal in `a`, and under it the left reflections. Those of the right side, and the diagonal above the
/// main one, go to the transposed places in `right`.
void bidiagonalise(Matrix a, double* left_taus, Matrix right, double* right_taus) {
  const auto& run = loops();
  const int64_t n = a.rows;
  // Reflecting the rows by `u` subtracts `w u'`, which waits for the next step. `y` gathers what `w` is made of before
  // `u` is scaled, so a step reads the matrix once.
  const Workspace<double> vectors(n, 4);
  std::fill_n(vectors.data, 4 * vectors.stride, 0);
  double *const u = &vectors(0, 0), *const v = &vectors(0, 1), *const w = &vectors(0, 2), *const y = &vectors(0, 3);
  for (int64_t k = 0; k < n; ++k) {
    const int64_t next = k + 1, count = n - next;
    run.subtract_scaled(&a(k, k), u[k], w + k, n - k);
    const double left_tau = left_taus[k] = find_reflection(&a(k, k), n - k);
    if (count == 0) break;
    v[k] = 1;
    std::copy_n(&a(next, k), count, v + next);
    // The loops start on a cache line. Above row k, `v` and `w` are zero.
    const int64_t top = k / 8 * 8;
    std::fill(y + top, y + n, 0);
    for (int64_t j = next; j < n; ++j) {
      const double step = left_tau * run.update_and_dot(&a(top, j), w + top, u[j], v + top, n - top);
      right(j, k) = a(k, j) - step;
      run.update_and_add(&a(top, j), v + top, step, y + top, j > next ? right(j, k) : 0, n - top);
    }
    const double head = right(next, k), right_tau = right_taus[k] = find_reflection(&right(next, k), count);
    std::copy_n(&right(next, k), count, u + next);
    u[next] = 1;
    const double scale = right_tau == 0 ? 0 : 1 / (head - right(next, k));
    for (int64_t i = next; i < n; ++i) w[i] = right_tau * (a(i, next) + y[i] * scale);
    v[k] = w[k] = 0;
  }
}

/// Rows of a bidiagonal matrix with no zero above the diagonal, and room for one QR step's rotations.
struct Block {
  double* diagonal;
  double* above;
  int64_t count;  ///< Of `above`.
  Rotation* left;
  Rotation* right;
};

/// One QR step, with Wilkinson's shift for the block's Gram matrix.
void chase_bulge(const Block& block) {
  const auto [diagonal, above, count, left, right] = block;
  const auto square = [](double x) { return x * x; };
  const double last = square(diagonal[count]) + square(above[count - 1]);
  const double half_gap = (square(diagonal[count - 1]) + (count > 1 ? square(above[count - 2]) : 0) - last) / 2;
  const double corner = diagonal[count - 1] * above[count - 1];
  const double shift = last - corner * (corner / (half_gap + std::copysign(length_of(half_gap, corner), half_gap)));
  double kept = square(diagonal[0]) - shift, bulge = diagonal[0] * above[0];
  for (int64_t k = 0; k < count; ++k) {
    const double length = find_rotation(right[k], kept, bulge);
    if (k > 0) above[k - 1] = length;
    const auto [cos, sin] = right[k];
    const double upper = cos * above[k] - sin * diagonal[k], lower = cos * diagonal[k + 1];
    diagonal[k] = find_rotation(left[k], cos * diagonal[k] + sin * above[k], sin * diagonal[k + 1]);
    kept = above[k] = left[k].cos * upper + left[k].sin * lower;
    diagonal[k + 1] = left[k].cos * lower - left[k].sin * upper;
    if (k + 1 < count) bulge = left[k].sin * above[k + 1], above[k + 1] *= left[k].cos;
  }
}

/// Demmel and Kahan's step without a shift. It subtracts nothing, so a zero or tiny element of the diagonal, which
/// would stop a bulge, arrives in the last row and splits off.
void chase_zero(const Block& block) {
  const auto [diagonal, above, count, left, right] = block;
  Rotation last_left{1, 0}, last_right{1, 0};
  for (int64_t k = 0; k < count; ++k) {
    const double length = find_rotation(right[k], last_right.cos * diagonal[k], above[k]);
    if (k > 0) above[k - 1] = last_left.sin * length;
    diagonal[k] = find_rotation(left[k], last_left.cos * length, right[k].sin * diagonal[k + 1]);
    last_left = left[k], last_right = right[k];
  }
  above[count - 1] = last_left.sin * last_right.cos * diagonal[count];
  diagonal[count] *= last_left.cos * last_right.cos;
}

template <class T>
bool diagonalise(double* diagonal, double* above, int64_t n, std::optional<Basis<T>>& u, std::optional<Basis<T>>& v) {
  double noise = 0;
  for (int64_t k = 0; k < n; ++k) noise = std::max(noise, std::abs(diagonal[k]) + std::abs(above[k]));
  noise *= std::numeric_limits<double>::epsilon();
  std::vector<Rotation> left(n), right(n);
  for (int64_t last = n - 1, steps_left = 30 * n; last > 0;) {
    int64_t first = last;
    while (first > 0 && std::abs(above[first - 1]) > noise) --first;
    if (first > 0) above[first - 1] = 0;
    if (first == last) {
      --last;
      continue;
    }
    if (steps_left-- == 0) return false;
    const Block block{diagonal + first, above + first, last - first, left.data(), right.data()};
    const bool is_singular =
        std::any_of(diagonal + first, diagonal + last + 1, [noise](double x) { return std::abs(x) <= noise; });
    is_singular ? chase_zero(block) : chase_bulge(block);
    if (u) u->turn(first, block.left, block.count);
    if (v) v->turn(first, block.right, block.count);
  }
  return true;
}

}  // namespace

template <class T>
bool decompose_singular(Matrix a, double* values, MatrixOf<T> u, MatrixOf<T> v) {
  const int64_t n = a.rows;
  std::vector<double> left_taus(n), right_taus(n), diagonal(n), above(n);
  const Workspace<double> by_rows(n, n);
  bidiagonalise(a, left_taus.data(), by_rows, right_taus.data());
  for (int64_t k = 0; k < n; ++k) diagonal[k] = a(k, k), above[k] = k + 1 < n ? by_rows(k + 1, k) : 0;
  std::optional<Basis<T>> left, right;
  if (u.data) left.emplace(a, left_taus.data(), /*offset=*/0), right.emplace(by_rows, right_taus.data(), /*offset=*/1);
  if (!diagonalise(diagonal.data(), above.data(), n, left, right)) return false;

  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t i, int64_t j) { return std::abs(diagonal[i]) > std::abs(diagonal[j]); });
  if (left && right) left->store(u, order), right->store(v, order);
  for (int64_t k = 0; k < n; ++k) {
    values[k] = std::abs(diagonal[order[k]]);
    if (u.data && diagonal[order[k]] < 0)
      for (int64_t i = 0; i < n; ++i) v(i, k) = -v(i, k);
  }
  return true;
}

template bool decompose_singular(Matrix, double*, MatrixOf<float>, MatrixOf<float>);
template bool decompose_singular(Matrix, double*, MatrixOf<double>, MatrixOf<double>);

}  // namespace pullback::kernels::columns
