// Eigen compiles slowly, so everything here is on one dynamic matrix of doubles. Each matrix is copied into aligned
// memory and factorised on one thread, so its result depends on neither its address nor the thread count.

#include "pullback/kernels/internal/factorise.h"

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_DEBUG
#include <Eigen/Core>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/launch.h"
#include "pullback/kernels/parallel.h"

namespace pullback::kernels {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Part = Eigen::Ref<Matrix>;

constexpr int64_t kGrainOperations = 1 << 15;
// Recursive factorisations work column by column below this size.
constexpr Index kSmall = 16;

// One position in the batch. Within it, a view is a matrix, a column or a number.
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
    for_each_element(view, [&](auto& element, Index i, Index j) { matrix(i, j) = static_cast<double>(element); });
    return matrix;
  }

  // Stores as much of the top left corner as the view holds.
  void store(const View& view, const Matrix& matrix) const { store(view, matrix.data(), matrix.rows()); }
  void store(const View& view, double number) const { store(view, &number, 1); }
  void store(const View& view, const double* columns, Index rows) const {
    if (!view) return;
    for_each_element(view,
                     [&]<class T>(T& element, Index i, Index j) { element = static_cast<T>(columns[j * rows + i]); });
  }

 private:
  bool has(const View& view, size_t axis) const { return batch_.size() + axis < view.sizes().size(); }
  Index extent(const View& view, size_t axis) const { return has(view, axis) ? view.sizes()[batch_.size() + axis] : 1; }
  Index step(const View& view, size_t axis) const { return has(view, axis) ? view.strides()[batch_.size() + axis] : 0; }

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

IntArrayRef batch_of(const View& a) { return a.sizes().slice(0, a.dim() - 2); }

void for_each_range(const View& a, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t side = std::min<int64_t>(std::max(a.size(a.dim() - 2), a.size(a.dim() - 1)), 64) + 4;
  parallel_for(0, checked_numel(batch_of(a)), divide_up(kGrainOperations, side * side * side), body);
}

void for_each_item(const View& a, FunctionRef<void(const Item&)> body) {
  for_each_range(a, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) body(Item(batch_of(a), index));
  });
}

// Every product and every triangular solve goes through these, so that Eigen's kernels are instantiated once.
void subtract_product(Part out, const Part& a, const Part& b) { out.noalias() -= a * b; }

Matrix product(Matrix a, Matrix b) {
  Matrix out = Matrix::Zero(a.rows(), b.cols());
  subtract_product(out, a, b);
  return -out;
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
  for (Index column = 0; column < b.cols(); ++column)
    for (Index step = 0; step < n; ++step) {
      const Index k = upper ? n - 1 - step : step;
      const double solved = unit_diagonal ? b(k, column) : (b(k, column) /= a(k, k));
      for (Index i = upper ? 0 : k + 1; i < (upper ? k : n); ++i) b(i, column) -= a(i, k) * solved;
    }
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

void clear_triangle(Matrix& a, bool upper) {
  for (Index j = 0; j < a.cols(); ++j)
    for (Index i = upper ? 0 : j + 1; i < (upper ? std::min(j, a.rows()) : a.rows()); ++i) a(i, j) = 0;
}

bool is_finite(const Matrix& a) {
  return std::all_of(a.data(), a.data() + a.size(), [](double value) { return std::isfinite(value); });
}

// Divides by a power of two that brings the largest element near one, so that no square overflows, and returns it.
double normalise(Matrix& a) {
  double largest = 0;
  for (Index i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs(a.data()[i]));
  const double scale = largest > 0 && std::isfinite(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
  a /= scale;
  return scale;
}

// Replaces `a` with the top `inner` rows of R, and returns the first `inner` columns of Q if they are wanted.
Matrix householder(Matrix& a, Index inner, bool with_q) {
  Matrix q = Matrix::Identity(a.rows(), with_q ? inner : 0);
  if (a.size() > 0) {
    const Eigen::HouseholderQR<Matrix> factors(a);
    if (with_q) factors.householderQ().applyThisOnTheLeft(q);
    a = factors.matrixQR();
  }
  a = Matrix(a.topRows(inner));
  clear_triangle(a, /*upper=*/false);
  return q;
}

struct Svd {
  Matrix u, s, v;
};

// For a matrix that is at least as tall as it is wide. `u` gets `u_columns` columns.
Svd tall_svd(Matrix a, Index u_columns, bool with_vectors) {
  const Index n = a.cols();
  if (n == 0) return {Matrix::Identity(a.rows(), u_columns), {}, {}};
  const double scale = normalise(a);
  // Jacobi rotations are accurate and slow. Turning the columns by the eigenvectors of their Gram matrix first, which
  // loses nothing because they are orthogonal, leaves it a sweep or two.
  Matrix turn;
  if (n > kSmall) {
    turn = Eigen::SelfAdjointEigenSolver<Matrix>(Matrix(-product(a.transpose(), a))).eigenvectors();
    a = product(std::move(a), turn);
  }
  Matrix u = householder(a, u_columns, with_vectors);
  const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> core(
      Matrix(a.topRows(n)), with_vectors ? Eigen::ComputeFullU | Eigen::ComputeFullV : 0);
  Svd result{{}, core.singularValues() * scale, {}};
  if (!with_vectors) return result;
  u.leftCols(n) = product(u.leftCols(n), core.matrixU());
  result.u = std::move(u);
  result.v = n > kSmall ? product(std::move(turn), core.matrixV()) : core.matrixV();
  return result;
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

void qr_on_cpu(const View& q, const View& r, const View& a) {
  for_each_item(a, [&](const Item& item) {
    Matrix triangle = item.load(a);
    const double scale = normalise(triangle);
    item.store(q, householder(triangle, r.size(r.dim() - 2), static_cast<bool>(q)));
    item.store(r, triangle *= scale);
  });
}

void eigh_on_cpu(const View& values, const View& vectors, const View& info, const View& a) {
  for_each_item(a, [&](const Item& item) {
    Matrix lower = item.load(a);
    clear_triangle(lower, /*upper=*/true);
    item.store(info, !is_finite(lower));
    if (lower.size() == 0 || !is_finite(lower)) return;
    const Eigen::SelfAdjointEigenSolver<Matrix> solver(lower,
                                                       vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
    item.store(info, solver.info() != Eigen::Success);
    item.store(values, solver.eigenvalues().data(), 0);
    if (vectors) item.store(vectors, solver.eigenvectors());
  });
}

void svd_on_cpu(const View& u, const View& s, const View& v, const View& info, const View& a) {
  for_each_item(a, [&](const Item& item) {
    Matrix matrix = item.load(a);
    item.store(info, !is_finite(matrix));
    if (!is_finite(matrix)) return;
    const bool wide = matrix.rows() < matrix.cols();
    if (wide) matrix = Matrix(matrix.transpose());
    const View &longer = wide ? v : u, &shorter = wide ? u : v;
    const Index columns = longer ? longer.sizes().back() : matrix.cols();
    const Svd factors = tall_svd(std::move(matrix), columns, static_cast<bool>(u));
    item.store(longer, factors.u);
    item.store(s, factors.s);
    item.store(shorter, factors.v);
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

void solve(const View& x, const View& info, const View& a, const View& b) {
  PULLBACK_RETURN_ON_CUDA(a, solve, x, info, a, b);
  launch(a.device(), solve_on_cpu, x, info, a, b);
}

void solve_triangular(const View& x, const View& a, const View& b, bool upper, bool unit_diagonal) {
  PULLBACK_RETURN_ON_CUDA(a, solve_triangular, x, a, b, upper, unit_diagonal);
  launch(a.device(), solve_triangular_on_cpu, x, a, b, upper, unit_diagonal);
}

void determinant(const View& value, const View& sign, const View& log_magnitude, const View& a) {
  PULLBACK_RETURN_ON_CUDA(a, determinant, value, sign, log_magnitude, a);
  launch(a.device(), determinant_on_cpu, value, sign, log_magnitude, a);
}

void cholesky(const View& l, const View& info, const View& a) {
  PULLBACK_RETURN_ON_CUDA(a, cholesky, l, info, a);
  launch(a.device(), cholesky_on_cpu, l, info, a);
}

void lu(const View& packed, const View& pivots, const View& info, const View& a, bool pivot) {
  PULLBACK_RETURN_ON_CUDA(a, lu, packed, pivots, info, a, pivot);
  launch(a.device(), lu_on_cpu, packed, pivots, info, a, pivot);
}

void qr(const View& q, const View& r, const View& a) {
  PULLBACK_RETURN_ON_CUDA(a, qr, q, r, a);
  launch(a.device(), qr_on_cpu, q, r, a);
}

void eigh(const View& values, const View& vectors, const View& info, const View& a) {
  PULLBACK_RETURN_ON_CUDA(a, eigh, values, vectors, info, a);
  launch(a.device(), eigh_on_cpu, values, vectors, info, a);
}

void svd(const View& u, const View& s, const View& v, const View& info, const View& a) {
  PULLBACK_RETURN_ON_CUDA(a, svd, u, s, v, info, a);
  launch(a.device(), svd_on_cpu, u, s, v, info, a);
}

void pivots_to_permutation(const View& p, const View& pivots) {
  PULLBACK_RETURN_ON_CUDA(p, pivots_to_permutation, p, pivots);
  launch_and_wait(p.device(), permutation_on_cpu, p, pivots);
}

}  // namespace pullback::kernels
