// Reflections make the matrix tridiagonal, and the implicit QR algorithm makes that diagonal. Most of the work is in
// turning the vectors by its rotations, so those are gathered, and threads apply them to strips that stay in cache.
#include "cpu/linalg/symmetric_eigen.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "cpu/linalg/householder.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/scratch.h"
#include "pullback/kernels/parallel.h"

namespace pullback::kernels::columns {
namespace {

/// Leaves the two diagonals in their places, and under them the reflections.
void tridiagonalise(Matrix a, double* taus) {
  const Loops& run = loops();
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

/// A square matrix, in strips of rows, and the rotations that it is yet to be turned by.
class Basis {
 public:
  /// The product of the reflections that `tridiagonalise` left.
  Basis(Matrix a, const double* taus) : n_(a.rows), strips_(divide_up(n_, height_)), memory_(strips_ * height_ * n_) {
    const int64_t rows = strips_ * height_;
    const Scratch<double> whole(rows * n_);
    const Matrix q{whole.data(), n_, n_, rows};
    std::fill_n(q.data, rows * n_, 0);
    for (int64_t k = 0; k < n_; ++k) q(k, k) = 1;
    form_q(q.from(1, 1), a.from(1, 0), taus, n_ - 1);
    for (int64_t j = 0; j < n_; ++j)
      for (int64_t strip = 0; strip < strips_; ++strip) std::copy_n(&q(strip * height_, j), height_, at(strip, j));
  }

  /// The k-th rotation turns columns `first + k` and `first + k + 1`.
  void turn(int64_t first, const Rotation* rotations, int64_t count) {
    sweeps_.push_back({first, count});
    waiting_.insert(waiting_.end(), rotations, rotations + count);
    if (waiting_.size() >= kMostWaiting) catch_up();
  }

  void store(Matrix to, const std::vector<int64_t>& order) {
    catch_up();
    for (int64_t j = 0; j < n_; ++j)
      for (int64_t i = 0; i < n_; i += height_)
        std::copy_n(at(i / height_, order[j]), std::min(height_, n_ - i), &to(i, j));
  }

 private:
  static constexpr size_t kMostWaiting = 1 << 13;

  struct Sweep {
    int64_t first, count;
  };

  double* at(int64_t strip, int64_t column) const { return &memory_[(strip * n_ + column) * height_]; }

  void catch_up() {
    const auto rotate = loops().rotate;
    parallel_for(0, strips_, 1, [&](int64_t first, int64_t last) {
      for (int64_t strip = first; strip < last; ++strip) {
        const Rotation* rotations = waiting_.data();
        for (const Sweep& sweep : sweeps_) {
          rotate(at(strip, sweep.first), rotations, sweep.count);
          rotations += sweep.count;
        }
      }
    });
    sweeps_.clear(), waiting_.clear();
  }

  const int64_t height_ = loops().strip_rows, n_, strips_;
  const Scratch<double> memory_;
  std::vector<Sweep> sweeps_;
  std::vector<Rotation> waiting_;
};

double length_of(double x, double y) {
  const double square = x * x + y * y;
  return square > 1e-280 ? std::sqrt(square) : std::hypot(x, y);
}

/// One QR step with Wilkinson's shift, on a tridiagonal matrix of `count + 1` rows with no zero beside its diagonal.
void chase_bulge(double* diagonal, double* beside, int64_t count, Rotation* rotations) {
  const double half_gap = (diagonal[count - 1] - diagonal[count]) / 2, corner = beside[count - 1];
  const double shift =
      diagonal[count] - corner * (corner / (half_gap + std::copysign(length_of(half_gap, corner), half_gap)));
  double kept = diagonal[0] - shift, bulge = beside[0];
  for (int64_t k = 0; k < count; ++k) {
    const double length = length_of(kept, bulge);
    // A denormal length has too few digits to give an orthogonal rotation.
    const auto [cos, sin] = rotations[k] =
        length < std::numeric_limits<double>::min() ? Rotation{1, 0} : Rotation{kept / length, bulge / length};
    if (k > 0) beside[k - 1] = length;
    const double mixed = sin * (diagonal[k + 1] - diagonal[k]) + 2 * cos * beside[k];
    diagonal[k] += sin * mixed, diagonal[k + 1] -= sin * mixed;
    kept = beside[k] = cos * mixed - beside[k];
    if (k + 1 < count) bulge = sin * beside[k + 1], beside[k + 1] *= cos;
  }
}

bool diagonalise(double* diagonal, double* beside, int64_t n, std::optional<Basis>& basis) {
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

bool decompose_symmetric(Matrix a, double* values, bool with_vectors) {
  const int64_t n = a.rows;
  std::vector<double> taus(n), diagonal(n), beside(n);
  tridiagonalise(a, taus.data());
  for (int64_t k = 0; k < n; ++k) diagonal[k] = a(k, k), beside[k] = k + 1 < n ? a(k + 1, k) : 0;
  std::optional<Basis> basis;
  if (with_vectors) basis.emplace(a, taus.data());
  if (!diagonalise(diagonal.data(), beside.data(), n, basis)) return false;

  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) { return diagonal[i] < diagonal[j]; });
  for (int64_t k = 0; k < n; ++k) values[k] = diagonal[order[k]];
  if (basis) basis->store(a, order);
  return true;
}

}  // namespace pullback::kernels::columns
