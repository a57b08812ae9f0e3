#include "cpu/linalg/basis.h"

#include <algorithm>

#include "cpu/linalg/householder.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::columns {

Basis::Basis(Matrix a, const double* taus, int64_t offset)
    : n_(a.rows), strips_(divide_up(n_, height_)), memory_(strips_ * height_ * n_) {
  const int64_t rows = strips_ * height_;
  const Scratch<double> whole(rows * n_);
  const Matrix q{whole.data(), n_, n_, rows};
  std::fill_n(q.data, rows * n_, 0);
  for (int64_t k = 0; k < n_; ++k) q(k, k) = 1;
  form_q(q.from(offset, offset), a.from(offset, 0), taus, n_ - offset);
  for (int64_t j = 0; j < n_; ++j)
    for (int64_t strip = 0; strip < strips_; ++strip) std::copy_n(&q(strip * height_, j), height_, at(strip, j));
}

void Basis::turn(int64_t first, const Rotation* rotations, int64_t count) {
  constexpr size_t kMaxWaiting = 1 << 13;
  sweeps_.push_back({first, count});
  waiting_.insert(waiting_.end(), rotations, rotations + count);
  if (waiting_.size() >= kMaxWaiting) catch_up();
}

void Basis::store(Matrix to, const std::vector<int64_t>& order) {
  catch_up();
  for (int64_t j = 0; j < n_; ++j)
    for (int64_t i = 0; i < n_; i += height_)
      std::copy_n(at(i / height_, order[j]), std::min(height_, n_ - i), &to(i, j));
}

void Basis::catch_up() {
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

}  // namespace pullback::kernels::columns
