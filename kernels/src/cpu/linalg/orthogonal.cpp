// QR, the symmetric eigenproblem and the singular value decomposition.
#include <algorithm>
#include <cmath>

#include "cpu/linalg/batch.h"
#include "cpu/linalg/householder.h"
#include "cpu/linalg/singular_values.h"
#include "cpu/linalg/symmetric_eigen.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/factorise.h"

namespace pullback::kernels {
namespace {

using namespace columns;

bool is_finite(Matrix a) {
  for (int64_t j = 0; j < a.columns; ++j)
    for (int64_t i = 0; i < a.rows; ++i)
      if (!std::isfinite(a(i, j))) return false;
  return true;
}

// Divides by a power of two that brings the largest element near one, so that no square overflows, and returns it.
template <class T>
T normalise(MatrixOf<T> a) {
  const Loops<T>& run = loops<T>();
  T largest = 0;
  for (int64_t j = 0; j < a.columns && a.rows > 0; ++j)
    largest = std::max(largest, std::abs(a(run.find_largest(&a(0, j), a.rows), j)));
  if (largest == 0 || !std::isfinite(largest)) return 1;
  const T scale = std::ldexp(T(1), std::ilogb(largest));
  for (int64_t j = 0; j < a.columns; ++j) run.divide(&a(0, j), scale, a.rows);
  return scale;
}

// Leaves R in `a`, and fills `q`, which may have no columns.
template <class T>
void householder(MatrixOf<T> a, MatrixOf<T> q) {
  const int64_t count = std::min(a.rows, a.columns);
  const Scratch<T> taus(count);
  factorise_qr(a, taus.data());
  q.set_identity();
  if (q.columns > 0 && count > 0) form_q(q, a, taus.data(), count);
  clear_triangle(a, /*upper=*/false);
}

void qr_on_cpu(const View& q, const View& r, const View& a) {
  for_each_item(a, [&]<class T>(const Item& item) {
    const Workspace<T> triangle = item.load<T>(a);
    // Scaling a column changes that column of R alone, so each keeps its digits however small it is.
    const Scratch<T> scales(triangle.columns);
    for (int64_t j = 0; j < triangle.columns; ++j) scales[j] = normalise(triangle.block(0, j, triangle.rows, 1));
    const auto factorise = [&](MatrixOf<T> basis) { householder(triangle, basis); };
    q ? item.produce<T>(q, factorise) : factorise({});
    for (int64_t j = 0; j < triangle.columns; ++j)
      for (int64_t i = 0; i < std::min(j + 1, triangle.rows); ++i) triangle(i, j) *= scales[j];
    item.store(r, triangle.plain());
  });
}

void store_scaled(const Item& item, const View& view, Matrix values, double scale) {
  for (int64_t k = 0; k < values.rows; ++k) values(k, 0) *= scale;
  item.store(view, values.plain());
}

void eigh_on_cpu(const View& values, const View& vectors, const View& info, const View& a) {
  for_each_item(a, [&]<class T>(const Item& item) {
    const Workspace<double> lower = item.load<double>(a), found(lower.rows, 1);
    clear_triangle(lower, /*upper=*/true);
    const bool finite = is_finite(lower);
    item.store(info, !finite);
    if (lower.rows == 0 || !finite) return;
    const double scale = normalise(lower);
    const auto decompose = [&](MatrixOf<T> basis) { item.store(info, !decompose_symmetric(lower, found.data, basis)); };
    vectors ? item.produce<T>(vectors, decompose) : decompose({});
    store_scaled(item, values, found, scale);
  });
}

// For a matrix that is taller than it is wide. `u` may be complete.
template <class T>
bool decompose_tall(Matrix a, double* values, MatrixOf<T> u, MatrixOf<T> v) {
  const int64_t n = a.columns;
  const Scratch<double> taus(n);
  factorise_qr(a, taus.data());
  const Workspace<T> reflections(u.data ? a.rows : 0, n);
  if (u.data) reflections.assign(a);
  const Matrix square = a.block(0, 0, n, n);
  clear_triangle(square, /*upper=*/false);
  if (!u.data) return decompose_singular(square, values, u, v);
  u.set_identity();
  const bool converged = decompose_singular(square, values, u.block(0, 0, n, n), v);
  const Workspace<T> narrow_taus(n, 1);
  narrow_taus.assign(Matrix{taus.data(), n, 1, n});
  multiply_by_q(u, reflections, narrow_taus.data, n);
  return converged;
}

void svd_on_cpu(const View& u, const View& s, const View& v, const View& info, const View& a) {
  for_each_item(a, [&]<class T>(const Item& item) {
    const bool wide = item.rows(a) < item.columns(a);
    const int64_t n = std::min(item.rows(a), item.columns(a));
    const Workspace<double> matrix(std::max(item.rows(a), item.columns(a)), n), values(n, 1);
    item.load(wide ? matrix.ref().transposed() : matrix.ref(), a);
    const bool finite = is_finite(matrix);
    item.store(info, !finite);
    if (!finite) return;
    const double scale = normalise(matrix);
    const auto decompose = [&](MatrixOf<T> longer, MatrixOf<T> shorter) {
      if (n == 0) return longer.set_identity();
      item.store(info,
                 !(matrix.rows > n ? decompose_tall<T> : decompose_singular<T>)(matrix, values.data, longer, shorter));
    };
    if (u)
      item.produce<T>(wide ? v : u, [&](MatrixOf<T> longer) {
        item.produce<T>(wide ? u : v, [&](MatrixOf<T> shorter) { decompose(longer, shorter); });
      });
    else
      decompose({}, {});
    store_scaled(item, s, values, scale);
  });
}

}  // namespace

PULLBACK_KERNEL(qr, qr_on_cpu);
PULLBACK_KERNEL(eigh, eigh_on_cpu);
PULLBACK_KERNEL(svd, svd_on_cpu);

}  // namespace pullback::kernels
