// Reflections make the matrix tridiagonal, and the implicit QR algorithm makes that diagonal.
#include "cpu/linalg/symmetric_eigen.h"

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

/// Leaves the two diagonals in their places, and under them the reflections.
void tridiagonalise(Matrix a, double* taus) {
  const auto& run = loops();
  const int64_t n = a.rows;
  // Reflecting both sides by `v` subtracts `v w' + w v'`. That waits for the pass that multiplies by the next
  // reflection, `x`, so a step reads the matrix once.
  std::vector<double> v(n), w(n), x(n), y(n);
  for (int64_t k = 0; k < n; ++k) {
    run.subtract_scaled(&a(k, k), w[k], &v[k], n - k);
    run.subtract_scaled(&a(k, k), v[k], &w[k], n - k);
    const int64_t next = k + 1, count = n - next;
    if (count == 0) break;
    const double tau = taus[k] = find_reflection(&a(next, k), count);
    std::copy_n(&a(next, k), count, &x[next]);
    x[next] = 1;
    std::fill_n(&y[next], count, 0);
    for (int64_t j = next; j < n; ++j) {
      a(j, j) -= 2 * v[j] * w[j];
      const SymmetricColumn below{n - j - 1, &a(j, j) + 1, &v[j] + 1, &w[j] + 1, &x[j] + 1, &y[j] + 1};
      y[j] += a(j, j) * x[j] + run.update_and_multiply(below, v[j], w[j], x[j]);
    }
    for (int64_t i = next; i < n; ++i) y[i] *= tau;
    run.subtract_scaled(&y[next], tau / 2 * run.dot(&y[next], &x[next], count), &x[next], count);
    v.swap(x), w.swap(y);
  }
}

/// One QR step with Wilkinson's shift, on a tridiagonal matrix of `count + 1` rows with no zero beside its diagonal.
void chase_bulge(double* diagonal, double* beside, int64_t count, Rotation* rotations) {
  const double half_gap = (diagonal[count - 1] - diagonal[count]) / 2, corner = beside[count - 1];
  const double shift =
      diagonal[count] - corner * (corner / (half_gap + std::copysign(length_of(half_gap, corner), half_gap)));
  double kept = diagonal[0] - shift, bulge = beside[0];
  for (int64_t k = 0; k < count; ++k) {
    const double length = find_rotation(rotations[k], kept, bulge);
    const auto [cos, sin] = rotations[k];
    if (k > 0) beside[k - 1] = length;
    const double mixed = sin * (diagonal[k + 1] - diagonal[k]) + 2 * cos * beside[k];
    diagonal[k] += sin * mixed, diagonal[k + 1] -= sin * mixed;
    kept = beside[k] = cos * mixed - beside[k];
    if (k + 1 < count) bulge = sin * beside[k + 1], beside[k + 1] *= cos;
  }
}

template <class T>
bool diagonalise(double* diagonal, double* beside, int64_t n, std::optional<Basis<T>>& basis) {
  constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  // Stricter between small elements, so that a small block of a large matrix keeps some of its digits.
  const auto splits_after = [&](int64_t k) {
    const double size = std::abs(diagonal[k]) + std::abs(diagonal[k + 1]) + kEpsilon * kEpsilon;
    if (beside[k] * beside[k] <= kEpsilon * kEpsilon * size) beside[k] = 0;
    return beside[k] == 0;
  };
  std::vector<Rotation> rotations(n);
  for (int64_t last = n - 1, steps_left = 30 * n; last > 0;) {
    int64_t first = last;
    while (first > 0 && !splits_after(first - 1)) --first;
    if (first == last) {
      --last;
      continue;
    }
    if (steps_left-- == 0) return false;
    chase_bulge(diagonal + first, beside + first, last - first, rotations.data());
    if (basis) basis->turn(first, rotations.data(), last - first);
  }
  return true;
}

}  // namespace

template <class T>
bool decompose_symmetric(Matrix a, double* values, MatrixOf<T> vectors) {
  const int64_t n = a.rows;
  std::vector<double> taus(n), diagonal(n), beside(n);
  tridiagonalise(a, taus.data());
  for (int64_t k = 0; k < n; ++k) diagonal[k] = a(k, k), beside[k] = k + 1 < n ? a(k + 1, k) : 0;
  std::optional<Basis<T>> basis;
  if (vectors.data) basis.emplace(a, taus.data(), /*offset=*/1);
  if (!diagonalise(diagonal.data(), beside.data(), n, basis)) return false;

  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) { return diagonal[i] < diagonal[j]; });
  for (int64_t k = 0; k < n; ++k) values[k] = diagonal[order[k]];
  if (basis) basis->store(vectors, order);
  return true;
}

template bool decompose_symmetric(Matrix, double*, MatrixOf<float>);
template bool decompose_symmetric(Matrix, double*, MatrixOf<double>);

}  // namespace pullback::kernels::columns
