#include "cpu/linalg/triangular.h"

#include <algorithm>
#include <bit>

#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/tiles.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::columns {
namespace {

constexpr int64_t kMaxSubstituted = 32;

/// An upper triangle is a lower one, read from its end.
template <class T>
MatrixRef<const T> as_lower(const Triangle<T>& a) {
  if (!a.upper) return a.elements;
  return {&a.elements(a.order - 1, a.order - 1), -a.elements.row_stride, -a.elements.column_stride};
}

template <class T>
void substitute_singly(MatrixRef<T> b, int64_t columns, const Triangle<T>& a) {
  const MatrixRef<const T> lower = as_lower(a);
  if (a.upper) b = {&b(a.order - 1, 0), -b.row_stride, b.column_stride};
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < a.order; ++k) {
      const T solved = a.unit_diagonal ? b(k, j) : b(k, j) /= lower(k, k);
      for (int64_t i = k + 1; i < a.order; ++i) b(i, j) -= lower(i, k) * solved;
    }
  }
}

/// The columns of `b` go side by side in vectors.
template <class T>
void substitute_in_strips(MatrixRef<T> b, int64_t columns, const Triangle<T>& a) {
  const Loops<T>& run = loops<T>();
  alignas(64) T strip[kMaxSubstituted * kMaxStripBytes / sizeof(T)];
  const int64_t row = run.strip_rows;
  for (int64_t j = 0; j < columns; j += row) {
    const int64_t width = std::min(row, columns - j);
    if (width < row) std::fill_n(strip, a.order * row, T(0));
    copy_block(strip, &b(0, j), {{a.order, row, b.row_stride}, {width, 1, b.column_stride}});
    run.substitute(a.upper ? strip + (a.order - 1) * row : strip, a.upper ? -row : row, as_lower(a), a.order,
                   a.unit_diagonal);
    copy_block(&b(0, j), strip, {{a.order, b.row_stride, row}, {width, b.column_stride, 1}});
  }
}

template <class T>
void divide_by_halves(MatrixRef<T> b, int64_t columns, const Triangle<T>& a) {
  if (a.order <= kMaxSubstituted)
    return columns < 3 || a.order * columns < 40 ? substitute_singly(b, columns, a)
                                                 : substitute_in_strips(b, columns, a);
  // The half that needs nothing of the other is solved first.
  const int64_t cut = halfway(a.order), count = a.upper ? a.order - cut : cut, rest = a.order - count;
  const int64_t first = a.upper ? cut : 0, second = a.upper ? 0 : cut;
  divide_by_halves(b.from(first, 0), columns, {a.elements.from(first, first), count, a.upper, a.unit_diagonal});
  subtract_product<T>(b.from(second, 0), rest, columns, a.elements.from(second, first),
                      {&b(first, 0), b.row_stride, b.column_stride}, count);
  divide_by_halves(b.from(second, 0), columns, {a.elements.from(second, second), rest, a.upper, a.unit_diagonal});
}

}  // namespace

template <class T>
void divide_by_triangle(MatrixRef<T> b, int64_t columns, const Triangle<T>& a) {
  if (a.order == 0 || columns == 0) return;
  // The columns are independent, so a thread takes a band through the whole recursion. Bands depend on the shape alone.
  constexpr int64_t kMinBand = 96;
  if (columns < 2 * kMinBand) return divide_by_halves(b, columns, a);
  const auto bands = static_cast<int64_t>(std::bit_floor<uint64_t>(columns / kMinBand));
  parallel_for(0, bands, divide_up(tiles::kWorkPerTask, a.order * a.order * kMinBand),
               [&](int64_t first, int64_t last) {
                 for (int64_t band = first; band < last; ++band) {
                   const int64_t j = tiles::cut(columns, 32, bands, band);
                   divide_by_halves(b.from(0, j), tiles::cut(columns, 32, bands, band + 1) - j, a);
                 }
               });
}

template void divide_by_triangle(MatrixRef<float>, int64_t, const Triangle<float>&);
template void divide_by_triangle(MatrixRef<double>, int64_t, const Triangle<double>&);

}  // namespace pullback::kernels::columns
