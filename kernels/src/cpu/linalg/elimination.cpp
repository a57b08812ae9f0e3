// LU, Cholesky and the solvers. They halve a matrix until it is small, so most of their work is in products.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/linalg/batch.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/check.h"
#include "pullback/kernels/internal/factorise.h"

namespace pullback::kernels {
namespace {

using namespace linalg;

void subtract_product(const Part& out, const Part& a, const Part& b) {
  columns::subtract_product(columns_of(out), columns_of(a).plain(), columns_of(b).plain(), a.cols());
}

// Solves a small triangle for `kColumns` columns of `b`, side by side in vectors.
template <Index kColumns>
void substitute(Part& b, Index column, const Part& a, bool upper, bool unit_diagonal) {
  const Index n = a.rows();
  const auto row_at = [&](Index step) { return upper ? n - 1 - step : step; };
  Eigen::Array<double, kColumns, 1> solved[kSmall];
  for (Index step = 0; step < n; ++step) {
    const Index i = row_at(step);
    Eigen::Array<double, kColumns, 1> rest;
    for (Index j = 0; j < kColumns; ++j) rest[j] = b(i, column + j);
    for (Index earlier = 0; earlier < step; ++earlier) rest -= a(i, row_at(earlier)) * solved[earlier];
    if (!unit_diagonal) rest /= a(i, i);
    solved[step] = rest;
    for (Index j = 0; j < kColumns; ++j) b(i, column + j) = rest[j];
  }
}

void divide_by_triangle(Part b, const Part& a, bool upper, bool unit_diagonal) {
  const Index n = a.rows();
  if (n > kSmall) {
    // The half that needs nothing of the other is solved first.
    const Index count = n / 2, rest = n - count, first = upper ? rest : 0, second = upper ? 0 : count;
    Part triangle = a;
    divide_by_triangle(b.middleRows(first, count), triangle.block(first, first, count, count), upper, unit_diagonal);
    subtract_product(b.middleRows(second, rest), triangle.block(second, first, rest, count),
                     b.middleRows(first, count));
    divide_by_triangle(b.middleRows(second, rest), triangle.block(second, second, rest, rest), upper, unit_diagonal);
    return;
  }
  constexpr Index kTogether = 8, kGrain = 16;
  parallel_for(0, b.cols() / kTogether, kGrain, [&](int64_t first, int64_t last) {
    for (int64_t group = first; group < last; ++group)
      substitute<kTogether>(b, group * kTogether, a, upper, unit_diagonal);
  });
  for (Index column = b.cols() - b.cols() % kTogether; column < b.cols(); ++column)
    substitute<1>(b, column, a, upper, unit_diagonal);
}

// LAPACK's form of LU, which Eigen's lacks for matrices that are not square.
class Lu {
 public:
  Lu() = default;
  Lu(Matrix a, bool pivot) : packed(std::move(a)), swaps(std::min(packed.rows(), packed.cols())), pivot_(pivot) {
    const auto steps = static_cast<Index>(swaps.size());
    eliminate(0, steps);
    update(0, steps, packed.cols());
  }

  Matrix solve(Matrix b) {
    swap_rows(b, 0, b.rows());
    divide_by_triangle(b, packed, /*upper=*/false, /*unit_diagonal=*/true);
    divide_by_triangle(b, packed, /*upper=*/true, /*unit_diagonal=*/false);
    return b;
  }

  Matrix packed;
  std::vector<Index> swaps;
  double info = 0;

 private:
  void swap_rows(Part columns, Index first, Index last) const {
    for (Index j = 0; j < columns.cols(); ++j)
      for (Index k = first; k < last; ++k) std::swap(columns(k, j), columns(swaps[k], j));
  }

  // Applies the steps `[first, last)` to the columns `[last, end)`.
  void update(Index first, Index last, Index end) {
    const Index steps = last - first, width = end - last, below = packed.rows() - last;
    swap_rows(packed.middleCols(last, width), first, last);
    Part top = packed.block(first, last, steps, width);
    divide_by_triangle(top, packed.block(first, first, steps, steps), /*upper=*/false, /*unit_diagonal=*/true);
    subtract_product(packed.block(last, last, below, width), packed.block(last, first, below, steps), top);
  }

  void eliminate(Index first, Index last) {
    if (last - first > kSmall) {
      const Index middle = (first + last) / 2;
      eliminate(first, middle);
      update(first, middle, last);
      eliminate(middle, last);
      return swap_rows(packed.middleCols(first, middle - first), middle, last);
    }
    for (Index k = first; k < last; ++k) {
      swaps[k] = k;
      for (Index i = k + 1; i < packed.rows() && pivot_; ++i)
        if (std::abs(packed(i, k)) > std::abs(packed(swaps[k], k))) swaps[k] = i;
      swap_rows(packed.middleCols(first, last - first), k, k + 1);
      const Index below = packed.rows() - k - 1;
      if (const double pivot = packed(k, k); pivot != 0)
        packed.col(k).tail(below) /= pivot;
      else if (info == 0)
        info = static_cast<double>(k + 1);
      for (Index j = k + 1; j < last; ++j) packed.col(j).tail(below) -= packed(k, j) * packed.col(k).tail(below);
    }
  }

  bool pivot_ = true;
};

// Returns the order of the first minor that is not positive, which Eigen's LLT does not tell, or zero.
Index cholesky_in_place(Part a) {
  const Index n = a.rows();
  if (n > kSmall) {
    const Index half = n / 2, rest = n - half;
    if (const Index failed = cholesky_in_place(a.block(0, 0, half, half))) return failed;
    Matrix beside = a.block(half, 0, rest, half).transpose();
    divide_by_triangle(beside, a.block(0, 0, half, half), /*upper=*/false, /*unit_diagonal=*/false);
    a.block(half, 0, rest, half) = beside.transpose();
    subtract_product(a.block(half, half, rest, rest), a.block(half, 0, rest, half), beside);
    const Index failed = cholesky_in_place(a.block(half, half, rest, rest));
    return failed ? half + failed : 0;
  }
  for (Index k = 0; k < n; ++k) {
    if (!(a(k, k) > 0)) return k + 1;
    a(k, k) = std::sqrt(a(k, k));
    for (Index i = k + 1; i < n; ++i) a(i, k) /= a(k, k);
    for (Index j = k + 1; j < n; ++j)
      for (Index i = j; i < n; ++i) a(i, j) -= a(i, k) * a(j, k);
  }
  return 0;
}

void solve_on_cpu(const View& x, const View& info, const View& a, const View& b) {
  const Index n = a.sizes().back();
  for_each_range(a, [&](int64_t first, int64_t last) {
    Lu factors;
    for (int64_t index = first, factorised = -1; index < last; ++index) {
      const Item item(batch_of(a), index);
      // A matrix that is broadcast over the batch is factorised once.
      if (std::exchange(factorised, item.offset(a)) != item.offset(a)) factors = Lu(item.load(a), /*pivot=*/true);
      item.store(x, factors.solve(b ? item.load(b) : Matrix(Matrix::Identity(n, n))));
      item.store(info, factors.info);
    }
  });
}

void solve_triangular_on_cpu(const View& x, const View& a, const View& b, bool upper, bool unit_diagonal) {
  for_each_item(a, [&](const Item& item) {
    Matrix triangle = item.load(a), solution = item.load(b);
    divide_by_triangle(solution, triangle, upper, unit_diagonal);
    item.store(x, solution);
  });
}

void determinant_on_cpu(const View& value, const View& sign, const View& log_magnitude, const View& a) {
  for_each_item(a, [&](const Item& item) {
    const Lu factors(item.load(a), /*pivot=*/true);
    double total = 1, total_sign = 1, total_log = 0;
    for (Index k = 0; k < factors.packed.rows(); ++k) {
      const double factor = factors.swaps[k] == k ? factors.packed(k, k) : -factors.packed(k, k);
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
  for_each_item(a, [&](const Item& item) {
    Matrix factor = item.load(a);
    item.store(info, static_cast<double>(cholesky_in_place(factor)));
    clear_triangle(factor, /*upper=*/true);
    item.store(l, factor);
  });
}

void lu_on_cpu(const View& packed, const View& pivots, const View& info, const View& a, bool pivot) {
  for_each_item(a, [&](const Item& item) {
    const Lu factors(item.load(a), pivot);
    std::vector<double> rows;
    for (const Index row : factors.swaps) rows.push_back(static_cast<double>(row + 1));
    item.store(packed, factors.packed);
    item.store(pivots, rows.data(), 0);
    item.store(info, factors.info);
  });
}

void permutation_on_cpu(const View& p, const View& pivots) {
  const Index n = p.sizes().back();
  for (int64_t index = 0, count = checked_numel(batch_of(p)); index < count; ++index) {
    const Item item(batch_of(p), index);
    const Matrix swaps = item.load(pivots);
    std::vector<Index> rows(n);
    std::iota(rows.begin(), rows.end(), 0);
    for (Index k = 0; k < swaps.rows(); ++k) {
      const auto row = static_cast<Index>(swaps(k, 0));
      PULLBACK_CHECK(row >= 1 && row <= n, IndexError,
                     "a pivot is {}, but must be from 1 to {}. Pass the pivots that linalg_lu_factor returned.", row,
                     n);
      std::swap(rows[k], rows[row - 1]);
    }
    Matrix permutation = Matrix::Zero(n, n);
    for (Index k = 0; k < n; ++k) permutation(rows[k], k) = 1;
    item.store(p, permutation);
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
