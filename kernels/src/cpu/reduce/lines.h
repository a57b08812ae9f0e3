#pragma once

#include <algorithm>
#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// Like `parallel_for` over `count` items of `work` elements each, and cheaper where one thread is enough.
inline void for_each_piece(int64_t count, int64_t work, FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kTaskWork = 1 << 13;
  if (count * work < 2 * kTaskWork) return body(0, count);
  parallel_for(0, count, divide_up(kTaskWork, work), body);
}

/// Neighbouring lines of `length` elements, `stride` apart. With a stride of 1 they follow one another as rows;
/// otherwise they lie side by side as columns.
struct Bundle {
  static constexpr int64_t kMaxColumns = 256;

  int64_t line;    ///< The number of the first line.
  int64_t offset;  ///< Where it starts.
  int64_t count;
  int64_t length;
  int64_t stride;
};

/// A contiguous tensor seen as `[outer, length, inner]`, for work along the middle dimension.
struct Lines {
  Lines(const View& view, int64_t dim) {
    for (int64_t i = 0; i < view.dim(); ++i) (i < dim ? outer : i == dim ? length : inner) *= view.size(i);
  }

  /// Visits every line once, on several threads.
  void for_each_bundle(FunctionRef<void(const Bundle&)> body) const {
    if (inner == 1)
      return for_each_piece(outer, length, [&](int64_t first, int64_t last) {
        body({first, first * length, last - first, length, 1});
      });
    const int64_t width = std::min(inner, Bundle::kMaxColumns), bundles = divide_up(inner, width);
    for_each_piece(outer * bundles, length * width, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t slab = i / bundles, column = i % bundles * width;
        body({slab * inner + column, slab * length * inner + column, std::min(width, inner - column), length, inner});
      }
    });
  }

  int64_t outer = 1, length = 1, inner = 1;
};

}  // namespace pullback::kernels
