// QR, the symmetric eigenproblem and the singular value decomposition.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/linalg/batch.h"
#include "cpu/linalg/householder.h"
#include "cpu/linalg/singular_values.h"
#include "cpu/linalg/symmetric_eigen.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/factorise.h"

// These follow the settings that batch.h makes.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

namespace pullback::kernels {
namespace {

using namespace linalg;

Matrix product(Matrix a, Matrix b) {
  Matrix out(a.rows(), b.cols());
  columns::multiply(columns_of(out), columns_of(a).plain(), columns_of(b).plain(), a.cols());
  return out;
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
  if (const Index count = std::min(a.rows(), a.cols()); count > kSmall) {
    std::vector<double> taus(count);
    columns::factorise_qr(columns_of(a), taus.data());
    if (with_q) columns::form_q(columns_of(q), columns_of(a), taus.data(), count);
  } else if (count > 0) {
    const Eigen::HouseholderQR<Matrix> factors(a);
    if (with_q) factors.householderQ().applyThisOnTheLeft(q);
    a = factors.matrixQR();
  }
  a = Matrix(a.topRows(inner));
  clear_triangle(a, /*upper=*/false);
  return q;
}

// Reads the lower triangle, and leaves the eigenvectors in `a` if they are wanted. Returns whether it converged.
bool decompose_symmetric(Matrix& a, Matrix& values, bool with_vectors) {
  if (a.rows() > kSmall) {
    const double scale = normalise(a);
    values.setZero(a.rows(), 1);
    const bool converged = columns::decompose_symmetric(columns_of(a), values.data(), with_vectors);
    values *= scale;
    return converged;
  }
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(
      a, with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  values = solver.eigenvalues();
  if (with_vectors) a = solver.eigenvectors();
  return solver.info() == Eigen::Success;
}

struct Svd {
  Matrix u, s, v;
  bool converged = true;
};

Svd square_svd(Matrix a, bool with_vectors) {
  const Index n = a.cols();
  if (n > kSmall) {
    Svd result{std::move(a), Matrix(n, 1), Matrix(n, n)};
    result.converged =
        columns::decompose_singular(columns_of(result.u), result.s.data(), columns_of(result.v), with_vectors);
    return result;
  }
  const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> solver(
      a, with_vectors ? Eigen::ComputeFullU | Eigen::ComputeFullV : 0);
  if (!with_vectors) return {{}, solver.singularValues(), {}};
  return {solver.matrixU(), solver.singularValues(), solver.matrixV()};
}

// For a matrix that is at least as tall as it is wide. `u` gets `u_columns` columns.
Svd tall_svd(Matrix a, Index u_columns, bool with_vectors) {
  const Index n = a.cols();
  if (n == 0) return {Matrix::Identity(a.rows(), u_columns), {}, {}};
  const double scale = normalise(a);
  // A small square matrix is made triangular too, which shortens Jacobi's sweeps.
  const bool reduces = a.rows() > n || n <= kSmall;
  Matrix q = reduces ? householder(a, u_columns, with_vectors) : Matrix();
  Svd result = square_svd(a.topRows(n), with_vectors);
  result.s *= scale;
  if (reduces && with_vectors) {
    q.leftCols(n) = product(q.leftCols(n), std::move(result.u));
    result.u = std::move(q);
  }
  return result;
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
    Matrix found;
    item.store(info, !decompose_symmetric(lower, found, static_cast<bool>(vectors)));
    item.store(values, found);
    item.store(vectors, lower);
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
    item.store(info, !factors.converged);
    item.store(longer, factors.u);
    item.store(s, factors.s);
    item.store(shorter, factors.v);
  });
}

}  // namespace

PULLBACK_KERNEL(qr, qr_on_cpu);
PULLBACK_KERNEL(eigh, eigh_on_cpu);
PULLBACK_KERNEL(svd, svd_on_cpu);

}  // namespace pullback::kernels
