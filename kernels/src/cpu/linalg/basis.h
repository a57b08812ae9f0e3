#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "cpu/linalg/columns.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels::columns {

inline double length_of(double x, double y) {
  const double square = x * x + y * y;
  return square > 1e-280 ? std::sqrt(square) : std::hypot(x, y);
}

/// Finds the rotation that turns (x, y) into (length, 0), and returns the length.
inline double find_rotation(Rotation& rotation, double x, double y) {
  const double length = length_of(x, y);
  // A denormal length has too few digits to give an orthogonal rotation.
  rotation = length < std::numeric_limits<double>::min() ? Rotation{1, 0} : Rotation{x / length, y / length};
  return length;
}

/// The vectors of a QR iteration. Most of its work is in turning them, so the rotations are gathered, and threads apply
/// them to strips of rows that stay in cache.
template <class T>
class Basis {
 public:
  /// The product of the reflections in the square matrix `a`, each of which starts `offset` rows under the diagonal.
  Basis(Matrix a, const double* taus, int64_t offset);

  /// The k-th rotation turns columns `first + k` and `first + k + 1`.
  void turn(int64_t first, const Rotation* rotations, int64_t count);
  /// Column j of `to` gets column `order[j]`.
  void store(MatrixOf<T> to, const std::vector<int64_t>& order);

 private:
  struct Sweep {
    int64_t first, count;
  };

  T* at(int64_t strip, int64_t column) const { return &memory_[(strip * n_ + column) * height_]; }
  void catch_up();

  const int64_t height_ = loops<T>().strip_rows, n_, strips_;
  const Scratch<T> memory_;
  std::vector<Sweep> sweeps_;
  std::vector<Rotation> waiting_;
};

}  // namespace pullback::kernels::columns
