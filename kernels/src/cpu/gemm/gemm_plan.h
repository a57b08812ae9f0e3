#pragma once

#include <cstdint>

#include "cpu/gemm/gemm.h"

namespace pullback::kernels::gemm {

/// `c = alpha * a * b + beta * addend`, where `a` is m by k and `b` is k by n. The addend may be null, or `c` itself.
/// The factors may be 16-bit floats.
template <class T, class Factor = T>
struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixRef<const Factor> a;
  MatrixRef<const Factor> b;
  MatrixRef<T> c;
  MatrixRef<const T> addend;
  Wide<T> alpha;
  Wide<T> beta;
  /// Null, or all of `b` as `pack_ahead` leaves it. Then the product may be cut into rows only.
  const T* packed_b = nullptr;

  Product transposed() const {
    return {n, m, k, b.transposed(), a.transposed(), c.transposed(), addend.transposed(), alpha, beta};
  }
  /// The product that gives `rows` by `columns` of `c`, from element (i, j) on.
  Product part(int64_t i, int64_t rows, int64_t j, int64_t columns) const {
    return {rows,  columns, k,       a.from(i, 0), b.from(0, j), c.from(i, j), addend.data ? addend.from(i, j) : addend,
            alpha, beta,    packed_b};
  }
  /// Makes the next product add to this one's result.
  void accumulate() { beta = 1, addend = {c.data, c.row_stride, c.column_stride}; }
};

/// Every choice that affects rounding. It is made once for a whole product, so its parts may be cut anywhere.
struct Plan {
  enum Method { kLoops, kDots, kTiles };

  Method method;
  bool transposed;  ///< Whether `run` must be given the transposed product.
  int64_t depth;    ///< How many terms are summed at a time.
  /// Whether each run copies that operand, of the product that it is given, into a better order.
  bool packs_a = false;
  bool packs_b = false;
};

/// For float, double, the 16-bit floats and, with wrapping arithmetic, uint64_t.
template <class T>
Plan plan(const Product<T>& product);
/// 16-bit factors give floats. They are widened as they are packed or streamed, and have the bits that floats would.
template <class Factor>
void run(const Plan& plan, const Product<Wide<Factor>, Factor>& product);

/// Packs `b` into `room`, which has as many elements, for a matrix that many products will use.
template <class T>
void pack_ahead(const Plan& plan, Product<T>& product, T* room);

}  // namespace pullback::kernels::gemm
