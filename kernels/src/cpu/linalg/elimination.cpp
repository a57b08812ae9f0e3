// LU, Cholesky and the solvers. They halve a matrix until it is small, so most of their work is in products.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/gemm/tiles.h"
#include "cpu/linalg/batch.h"
#include "cpu/linalg/triangular.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/check.h"
#include "pullback/kernels/internal/factorise.h"

namespace pullback::kernels {
namespace {

using namespace columns;

/// Factorises a matrix where it lies, into LAPACK's form.
template <class T>
class Lu {
 public:
  Lu(MatrixOf<T> a, bool pivot) : packed_(a), steps_(std::min(a.rows, a.columns)), swaps_(steps_), pivot_(pivot) {
    if (steps_ == 0) return;
    eliminate(0, steps_);
    update(0, steps_, a.columns);
  }

  void solve(MatrixOf<T> b) const {
    swap_rows(b, 0, steps_);
    divide_by_triangle<T>(b.ref(), b.columns, {packed_.plain(), steps_, /*upper=*/false, /*unit_diagonal=*/true});
    divide_by_triangle<T>(b.ref(), b.columns, {packed_.plain(), steps_, /*upper=*/true, /*unit_diagonal=*/false});
  }

  /// The row that step `k` exchanged with its own.
  int64_t swap(int64_t k) const { return swaps_[k]; }
  /// The first step, from 1, whose pivot is zero.
  int64_t info() const { return info_; }

 private:
  MatrixOf<T> between(int64_t first, int64_t last) const { return packed_.block(0, first, packed_.rows, last - first); }

  void swap_rows(MatrixOf<T> a, int64_t first, int64_t last) const {
    constexpr int64_t kGrain = 1 << 13;
    const auto swap_in = [&](int64_t begin, int64_t end) {
      for (int64_t j = begin; j < end; ++j)
        for (int64_t k = first; k < last; ++k) std::swap(a(k, j), a(swaps_[k], j));
    };
    if (a.columns * (last - first) < 2 * kGrain) return swap_in(0, a.columns);
    parallel_for(0, a.columns, divide_up(kGrain, last - first), swap_in);
  }

  /// Applies the steps `[first, last)` to the columns `[last, end)`.
  void update(int64_t first, int64_t last, int64_t end) {
    if (last == end) return;
    const int64_t steps = last - first, width = end - last;
    swap_rows(between(last, end), first, last);
    const MatrixOf<T> top = packed_.block(first, last, steps, width);
    divide_by_triangle<T>(top.ref(), width,
                          {packed_.from(first, first).plain(), steps, /*upper=*/false, /*unit_diagonal=*/true});
    subtract_product(packed_.block(last, last, packed_.rows - last, width), packed_.from(last, first).plain(),
                     top.plain(), steps);
  }

  void eliminate(int64_t first, int64_t last) {
    constexpr int64_t kPanel = 16;
    if (last - first > kPanel) {
      const int64_t middle = first + halfway(last - first, kPanel / 2);
      eliminate(first, middle);
      update(first, middle, last);
      eliminate(middle, last);
      return swap_rows(between(first, middle), middle, last);
    }
    const Loops<T>& run = loops<T>();
    for (int64_t k = first; k < last; ++k) {
      const int64_t below = packed_.rows - k - 1;
      T* const column = &packed_(k, k);
      swaps_[k] = pivot_ ? k + run.find_largest(column, below + 1) : k;
      swap_rows(between(first, last), k, k + 1);
      if (*column != 0)
        run.divide(column + 1, *column, below);
      else if (info_ == 0)
        info_ = k + 1;
      for (int64_t j = k + 1; j < last; ++j) run.subtract_scaled(&packed_(k, j) + 1, packed_(k, j), column + 1, below);
    }
  }

  const MatrixOf<T> packed_;
  const int64_t steps_;
  const Scratch<int64_t> swaps_;
  const bool pivot_;
  int64_t info_ = 0;
};

/// `c -= a a'` in the lower triangle, and a little above it.
template <class T>
void subtract_gram(MatrixOf<T> c, MatrixOf<T> a) {
  constexpr int64_t kBand = 48;
  const int64_t n = c.rows, bands = divide_up(n, kBand);
  parallel_for(0, bands, divide_up(4 * tiles::kWorkPerTask, n * kBand * a.columns), [&](int64_t first, int64_t last) {
    for (int64_t turn = first; turn < last; ++turn) {
      // Long and short bands take turns, which evens out the work.
      const int64_t j = (turn % 2 ? bands - 1 - turn / 2 : turn / 2) * kBand;
      subtract_product(c.block(j, j, n - j, std::min(kBand, n - j)), a.from(j, 0).plain(), a.from(j, 0).transposed(),
                       a.columns);
    }
  });
}

/// Returns the order of the first minor that is not positive, or zero.
template <class T>
int64_t cholesky_in_place(MatrixOf<T> a) {
  constexpr int64_t kPanel = 16;
  const int64_t n = a.rows;
  if (n > kPanel) {
    const int64_t half = halfway(n, n > 2 * kPanel ? kPanel : kPanel / 2), rest = n - half;
    if (const int64_t failed = cholesky_in_place(a.block(0, 0, half, half))) return failed;
    const MatrixOf<T> below = a.block(half, 0, rest, half);
    divide_by_triangle<T>(below.ref().transposed(), rest, {a.plain(), half, /*upper=*/false, /*unit_diagonal=*/false});
    subtract_gram(a.from(half, half), below);
    const int64_t failed = cholesky_in_place(a.from(half, half));
    return failed ? half + failed : 0;
  }
  for (int64_t k = 0; k < n; ++k) {
    if (!(a(k, k) > 0)) return k + 1;
    a(k, k) = std::sqrt(a(k, k));
    for (int64_t i = k + 1; i < n; ++i) a(i, k) /= a(k, k);
    for (int64_t j = k + 1; j < n; ++j)
      for (int64_t i = j; i < n; ++i) a(i, j) -= a(i, k) * a(j, k);
  }
  return 0;
}

void solve_on_cpu(const View& x, const View& info, const View& a, const View& b) {
  const int64_t n = a.sizes().back();
  for_each_range(a, [&](int64_t first, int64_t last) {
    visit_real(compute_dtype(a.dtype()), [&]<class T> {
      const Workspace<T> packed(n, n);
      std::optional<Lu<T>> factors;
      for (int64_t index = first, factorised = -1; index < last; ++index) {
        const Item item(batch_of(a), index);
        // A matrix that is broadcast over the batch is factorised once.
        if (std::exchange(factorised, item.offset(a)) != item.offset(a)) {
          item.load(packed.ref(), a);
          factors.emplace(packed, /*pivot=*/true);
        }
        item.produce<T>(x, [&](MatrixOf<T> solution) {
          b ? item.load(solution.ref(), b) : solution.set_identity();
          factors->solve(solution);
        });
        item.store(info, static_cast<double>(factors->info()));
      }
    });
  });
}

void solve_triangular_on_cpu(const View& x, const View& a, const View& b, bool upper, bool unit_diagonal) {
  if (x.numel() == 0) return;
  for_each_item(a, [&]<class T>(const Item& item) {
    std::optional<Workspace<T>> widened;
    const MatrixRef<const T> elements =
        a.dtype() == kDtypeOf<T> ? item.in_place<const T>(a) : widened.emplace(item.load<T>(a)).plain();
    item.produce<T>(x, [&](MatrixOf<T> solution) {
      item.load(solution.ref(), b);
      divide_by_triangle<T>(solution.ref(), solution.columns, {elements, solution.rows, upper, unit_diagonal});
    });
  });
}

void determinant_on_cpu(const View& value, const View& sign, const View& log_magnitude, const View& a) {
  for_each_item(a, [&]<class T>(const Item& item) {
    const Workspace<T> packed = item.load<T>(a);
    const Lu<T> factors(packed, /*pivot=*/true);
    double total = 1, total_sign = 1, total_log = 0;
    for (int64_t k = 0; k < packed.rows; ++k) {
      const double factor = factors.swap(k) == k ? packed(k, k) : -packed(k, k);
      total *= factor;
      total_sign *= (factor > 0) - (factor < 0);
      if (log_magnitude) total_log += std::log(std::abs(factor));
    }
    item.store(value, total);
    item.store(sign, total_sign);
    item.store(log_magnitude, total_log);
  });
}

void cholesky_on_cpu(const View& l, const View& info, const View& a) {
  for_each_item(a, [&]<class T>(const Item& item) {
    item.produce<T>(l, [&](MatrixOf<T> factor) {
      item.load(factor.ref(), a);
      item.store(info, static_cast<double>(cholesky_in_place(factor)));
      clear_triangle(factor, /*upper=*/true);
    });
  });
}

void lu_on_cpu(const View& packed, const View& pivots, const View& info, const View& a, bool pivot) {
  for_each_item(a, [&]<class T>(const Item& item) {
    item.produce<T>(packed, [&](MatrixOf<T> matrix) {
      item.load(matrix.ref(), a);
      const Lu<T> factors(matrix, pivot);
      for (int64_t k = 0; k < item.rows(pivots); ++k)
        item.in_place<int32_t>(pivots)(k, 0) = static_cast<int32_t>(factors.swap(k) + 1);
      item.store(info, static_cast<double>(factors.info()));
    });
  });
}

void permutation_on_cpu(const View& p, const View& pivots) {
  const int64_t n = p.sizes().back();
  for (int64_t index = 0, count = checked_numel(batch_of(p)); index < count; ++index) {
    const Item item(batch_of(p), index);
    std::vector<int64_t> rows(n);
    std::iota(rows.begin(), rows.end(), 0);
    for (int64_t k = 0; k < item.rows(pivots); ++k) {
      const int64_t row = item.in_place<const int32_t>(pivots)(k, 0);
      PULLBACK_CHECK(row >= 1 && row <= n, IndexError,
                     "a pivot is {}, but must be from 1 to {}. Pass the pivots that linalg_lu_factor returned.", row,
                     n);
      std::swap(rows[k], rows[row - 1]);
    }
    item.produce<float>(p, [&](MatrixOf<float> permutation) {
      for (int64_t k = 0; k < n; ++k) std::fill_n(&permutation(0, k), n, 0.0f), permutation(rows[k], k) = 1;
    });
  }
}

}  // namespace

PULLBACK_KERNEL(solve, solve_on_cpu);
PULLBACK_KERNEL(solve_triangular, solve_triangular_on_cpu);
PULLBACK_KERNEL(determinant, determinant_on_cpu);
PULLBACK_KERNEL(cholesky, cholesky_on_cpu);
PULLBACK_KERNEL(lu, lu_on_cpu);
PULLBACK_KERNEL(pivots_to_permutation, permutation_on_cpu);

}  // namespace pullback::kernels
