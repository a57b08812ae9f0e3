#include "cpu/linalg/basis.h"

#include <algorithm>

#include "cpu/linalg/householder.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::columns {

template <class T>
Basis<T>::Basis(Matrix a, const double* taus, int64_t offset)
    : n_(a.rows), strips_(divide_up(n_, height_)), memory_(strips_ * height_ * n_) {
  const int64_t count = n_ - offset;
  const Workspace<T> reflections(count, count), own_taus(count, 1), whole(strips_ * height_, n_);
  whole.set_identity();
  if (count > 0) {
    reflections.assign(a.from(offset, 0));
    std::copy_n(taus, count, own_taus.data);
    form_q(whole.block(offset, offset, count, count), reflections, own_taus.data, count);
  }
  for (int64_t j = 0; j < n_; ++j)
    for (int64_t strip = 0; strip < strips_; ++strip) std::copy_n(&whole(strip * height_, j), height_, at(strip, j));
}

template <class T>
void Basis<T>::turn(int64_t first, const Rotation* rotations, int64_t count) {
  constexpr size_t kMaxWaiting = 1 << 13;
  sweeps_.push_back({first, count});
  waiting_.insert(waiting_.end(), rotations, rotations + count);
  if (waiting_.size() >= kMaxWaiting) catch_up();
}

template <class T>
void Basis<T>::store(MatrixOf<T> to, const std::vector<int64_t>& order) {
  catch_up();
  for (int64_t j = 0; j < n_; ++j)
    for (int64_t i = 0; i < n_; i += height_)
      std::copy_n(at(i / height_, order[j]), std::min(height_, n_ - i), &to(i, j));
}

template <class T>
void Basis<T>::catch_up() {
  const auto rotate = loops<T>().rotate;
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

template class Basis<float>;
template class Basis<double>;

}  // namespace pullback::kernels::columns
