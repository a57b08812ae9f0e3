// How the factorisations walk a batch, and move each of its matrices into and out of contiguous columns.
#pragma once

#include <algorithm>

#include "cpu/gemm/block_copy.h"
#include "cpu/linalg/columns.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::columns {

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
  int64_t rows(const View& view) const { return extent(view, 0); }
  int64_t columns(const View& view) const { return extent(view, 1); }

  /// For a view whose dtype is `T`.
  template <class T>
  MatrixRef<T> in_place(const View& view) const {
    return {view.as<T>() + offset(view), step(view, 0), step(view, 1)};
  }

  template <class T>
  void load(MatrixRef<T> to, const View& view) const {
    visit_stored(view, [&]<class Stored> { move(view, to, in_place<const Stored>(view)); });
  }
  template <class T>
  Workspace<T> load(const View& view) const {
    Workspace<T> matrix(rows(view), columns(view));
    load(matrix.ref(), view);
    return matrix;
  }

  /// Stores as much of the top left corner as the view holds, if there is a view.
  template <class T>
  void store(const View& view, MatrixRef<const T> from) const {
    if (view) visit_stored(view, [&]<class Stored> { move(view, in_place<Stored>(view), from); });
  }
  void store(const View& view, double number) const { store<double>(view, {&number, 0, 0}); }

  /// Has `compute` make the matrix: where it belongs, if its dtype and its strides allow.
  template <class T, class Compute>
  void produce(const View& view, Compute compute) const {
    if (rows(view) == 0 || columns(view) == 0) return compute(MatrixOf<T>{nullptr, rows(view), columns(view), 0});
    if (view.dtype() == kDtypeOf<T> && step(view, 0) == 1)
      return compute(MatrixOf<T>{in_place<T>(view).data, rows(view), columns(view), step(view, 1)});
    const Workspace<T> matrix(rows(view), columns(view));
    compute(matrix);
    store(view, matrix.plain());
  }

 private:
  bool has(const View& view, size_t axis) const { return batch_.size() + axis < view.sizes().size(); }
  int64_t extent(const View& view, size_t axis) const {
    return has(view, axis) ? view.sizes()[batch_.size() + axis] : 1;
  }
  int64_t step(const View& view, size_t axis) const {
    return has(view, axis) ? view.strides()[batch_.size() + axis] : 0;
  }

  template <class Visit>
  void visit_stored(const View& view, Visit visit) const {
    if (rows(view) > 0 && columns(view) > 0) visit_among<float, double, int32_t, Half, BFloat16>(view.dtype(), visit);
  }

  template <class To, class From>
  void move(const View& shape, MatrixRef<To> to, MatrixRef<const From> from) const {
    constexpr int64_t kMinVectorCopy = 64, kMinSharedCopy = 1 << 15;
    const int64_t m = rows(shape), n = columns(shape);
    if constexpr (std::is_same_v<To, From> && std::is_floating_point_v<To>) {
      constexpr int64_t kBand = 32;
      if (m * n >= kMinVectorCopy)
        return parallel_for(
            0, divide_up(n, kBand), divide_up(kMinSharedCopy, m * kBand), [&](int64_t first, int64_t last) {
              const int64_t j = first * kBand, width = std::min(n, last * kBand) - j;
              copy_block(&to(0, j), &from(0, j),
                         {{m, to.row_stride, from.row_stride}, {width, to.column_stride, from.column_stride}});
            });
    } else if (m * n >= 16 * kMinVectorCopy) {
      return copy({to.data, Geometry::strided({m, n}, {to.row_stride, to.column_stride}, kDtypeOf<To>, kCPU)},
                  {const_cast<From*>(from.data),
                   Geometry::strided({m, n}, {from.row_stride, from.column_stride}, kDtypeOf<From>, kCPU)});
    }
    for (int64_t j = 0; j < n; ++j)
      for (int64_t i = 0; i < m; ++i) to(i, j) = static_cast<To>(+from(i, j));
  }

  IntArrayRef batch_;
  int64_t index_;
};

inline IntArrayRef batch_of(const View& a) { return a.sizes().slice(0, a.dim() - 2); }

inline void for_each_range(const View& a, FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kGrainOperations = 1 << 15;
  const int64_t side = std::min<int64_t>(std::max(a.size(a.dim() - 2), a.size(a.dim() - 1)), 64) + 4;
  parallel_for(0, checked_numel(batch_of(a)), divide_up(kGrainOperations, side * side * side), body);
}

/// Calls `body<T>(item)`, where `T` is double for a batch of float64 and otherwise float.
template <class Body>
void for_each_item(const View& a, Body body) {
  for_each_range(a, [&](int64_t first, int64_t last) {
    visit_real(compute_dtype(a.dtype()), [&]<class T> {
      for (int64_t index = first; index < last; ++index) body.template operator()<T>(Item(batch_of(a), index));
    });
  });
}

template <class T>
void clear_triangle(MatrixOf<T> a, bool upper) {
  for (int64_t j = 0; j < a.columns; ++j) {
    const int64_t first = upper ? 0 : j + 1, last = upper ? std::min(j, a.rows) : a.rows;
    if (first < last) std::fill_n(&a(first, j), last - first, T(0));
  }
}

}  // namespace pullback::kernels::columns
