// Eigen compiles slowly, so it is used on one dynamic matrix of doubles alone. Each matrix of a batch is copied into
// aligned memory, so its result does not depend on its address. Eigen runs on one thread and the baseline instructions,
// so large matrices go through our own products and vector loops instead.
#pragma once

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_DEBUG
#include <Eigen/Core>
#include <algorithm>

#include "cpu/linalg/columns.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::linalg {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Part = Eigen::Ref<Matrix>;

inline constexpr int64_t kGrainOperations = 1 << 15;
inline constexpr Index kMinVectorCopy = 1 << 10;
/// Up to this size, recursive factorisations work column by column, and the others are Eigen's.
inline constexpr Index kSmall = 16;

/// One position in the batch. Within it, a view is a matrix, a column or a number.
class Item {
 public:
  Item(IntArrayRef batch, int64_t index) : batch_(batch), index_(index) {}

  int64_t offset(const View& view) const {
    int64_t offset = 0, rest = index_;
    for (auto dim = static_cast<int64_t>(batch_.size()) - 1; dim >= 0; rest /= batch_[dim--])
      offset += rest % batch_[dim] * view.stride(dim);
    return offset;
  }

  Matrix load(const View& view) const {
    Matrix matrix(extent(view, 0), extent(view, 1));
    if (is_large(view))
      copy(like(view, matrix.data(), matrix.rows()), on_host(view));
    else
      for_each_element(view, [&](auto& element, Index i, Index j) { matrix(i, j) = static_cast<double>(element); });
    return matrix;
  }

  /// Stores as much of the top left corner as the view holds.
  void store(const View& view, const Matrix& matrix) const { store(view, matrix.data(), matrix.rows()); }
  void store(const View& view, double number) const { store(view, &number, 1); }
  void store(const View& view, const double* columns, Index rows) const {
    if (!view) return;
    if (is_large(view)) return copy(on_host(view), like(view, columns, rows));
    for_each_element(view,
                     [&]<class T>(T& element, Index i, Index j) { element = static_cast<T>(columns[j * rows + i]); });
  }

 private:
  bool has(const View& view, size_t axis) const { return batch_.size() + axis < view.sizes().size(); }
  Index extent(const View& view, size_t axis) const { return has(view, axis) ? view.sizes()[batch_.size() + axis] : 1; }
  Index step(const View& view, size_t axis) const { return has(view, axis) ? view.strides()[batch_.size() + axis] : 0; }

  bool is_large(const View& view) const { return extent(view, 0) * extent(view, 1) >= kMinVectorCopy; }
  View on_host(const View& view) const {
    return {view.as<char>() + offset(view) * elementSize(view.dtype()),
            Geometry::strided({extent(view, 0), extent(view, 1)}, {step(view, 0), step(view, 1)}, view.dtype(), kCPU)};
  }
  View like(const View& view, const double* columns, Index rows) const {
    return {const_cast<double*>(columns),
            Geometry::strided({extent(view, 0), extent(view, 1)}, {1, rows}, kDouble, kCPU)};
  }

  template <class Visit>
  void for_each_element(const View& view, Visit visit) const {
    const Index rows = extent(view, 0), columns = extent(view, 1), down = step(view, 0), across = step(view, 1);
    if (rows == 0 || columns == 0) return;
    visit_among<float, double, int32_t, Half, BFloat16>(view.dtype(), [&]<class T> {
      T* data = view.as<T>() + offset(view);
      for (Index j = 0; j < columns; ++j)
        for (Index i = 0; i < rows; ++i) visit(data[i * down + j * across], i, j);
    });
  }

  IntArrayRef batch_;
  int64_t index_;
};

inline IntArrayRef batch_of(const View& a) { return a.sizes().slice(0, a.dim() - 2); }

inline void for_each_range(const View& a, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t side = std::min<int64_t>(std::max(a.size(a.dim() - 2), a.size(a.dim() - 1)), 64) + 4;
  parallel_for(0, checked_numel(batch_of(a)), divide_up(kGrainOperations, side * side * side), body);
}

inline void for_each_item(const View& a, FunctionRef<void(const Item&)> body) {
  for_each_range(a, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) body(Item(batch_of(a), index));
  });
}

inline columns::Matrix columns_of(Part a) { return {a.data(), a.rows(), a.cols(), a.outerStride()}; }

inline void clear_triangle(Matrix& a, bool upper) {
  for (Index j = 0; j < a.cols(); ++j)
    for (Index i = upper ? 0 : j + 1; i < (upper ? std::min(j, a.rows()) : a.rows()); ++i) a(i, j) = 0;
}

}  // namespace pullback::kernels::linalg
