#include "cpu/linalg/householder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

namespace pullback::kernels::columns {
namespace {

constexpr int64_t kPanel = 32;

/// Multiplies `c` by one reflection, whose vector lies under `head`.
template <class T>
void reflect_once(MatrixOf<T> c, const T* head, T tau) {
  const Loops<T>& run = loops<T>();
  for (int64_t j = 0; j < c.columns; ++j) {
    T* const column = &c(0, j);
    const T step = tau * (column[0] + run.dot(head + 1, column + 1, c.rows - 1));
    column[0] -= step;
    run.subtract_scaled(column + 1, step, head + 1, c.rows - 1);
  }
}

/// Multiplies `c` by the product of the panel's reflections, which is `1 - V T V'`, or by the transpose of that.
template <class T>
void reflect(MatrixOf<T> c, MatrixOf<T> panel, const T* taus, bool transposed) {
  constexpr int64_t kMinBlocked = 8;
  const int64_t rows = panel.rows, width = panel.columns;
  if (c.columns <= kMinBlocked) {
    for (int64_t step = 0; step < width && c.columns > 0; ++step) {
      const int64_t k = transposed ? step : width - 1 - step;
      reflect_once(c.from(k, 0), &panel(k, k), taus[k]);
    }
    return;
  }
  const Workspace<T> v(rows, width), small(width, 2 * (width + c.columns));
  const MatrixOf<T> overlaps = small.block(0, 0, width, width), t = small.block(0, width, width, width);
  const MatrixOf<T> shares = small.block(0, 2 * width, width, c.columns), steps = small.from(0, 2 * width + c.columns);

  for (int64_t j = 0; j < width; ++j) {
    std::fill_n(&v(0, j), j, 0);
    std::copy_n(&panel(j, j), rows - j, &v(j, j));
    v(j, j) = 1;
  }
  multiply(overlaps, v.transposed(), v.plain(), rows);
  for (int64_t j = 0; j < width; ++j) {
    std::fill_n(&t(0, j), width, 0);
    for (int64_t k = 0; k < j; ++k)
      for (int64_t i = 0; i <= k; ++i) t(i, j) -= t(i, k) * (overlaps(k, j) * taus[j]);
    t(j, j) = taus[j];
  }
  multiply(shares, v.transposed(), c.plain(), rows);
  multiply(steps, transposed ? t.transposed() : t.plain(), shares.plain(), width);
  subtract_product(c, v.plain(), steps.plain(), width);
}

template <class T>
void factorise_panel(MatrixOf<T> panel, T* taus) {
  for (int64_t k = 0; k < panel.columns; ++k) {
    taus[k] = find_reflection(&panel(k, k), panel.rows - k);
    reflect_once(panel.from(k, k + 1), &panel(k, k), taus[k]);
  }
}

}  // namespace

template <class T>
T find_reflection(T* x, int64_t count) {
  constexpr double kLeast = std::numeric_limits<T>::min(), kEpsilon = std::numeric_limits<T>::epsilon();
  const double head = x[0];
  double tail = loops<T>().dot(x + 1, x + 1, count - 1);
  if (std::is_same_v<T, float> && tail < kLeast / kEpsilon)  // The squares have underflowed.
    tail = std::accumulate(x + 1, x + count, 0.0, [](double sum, double element) { return sum + element * element; });
  if (tail <= std::max(kLeast * kLeast, std::numeric_limits<double>::min())) {
    // What a low rank leaves shrinks to this size, and its products with more of the same would be slow denormals.
    std::fill_n(x + 1, count - 1, 0);
    return 0;
  }
  // The sign keeps the divisor from cancelling.
  const double length = (head >= 0 ? -1 : 1) * std::sqrt(head * head + tail);
  x[0] = static_cast<T>(length);
  loops<T>().divide(x + 1, static_cast<T>(head - length), count - 1);
  return static_cast<T>((length - head) / length);
}

template <class T>
void factorise_qr(MatrixOf<T> a, T* taus) {
  const int64_t count = std::min(a.rows, a.columns);
  for (int64_t k = 0; k < count; k += kPanel) {
    const MatrixOf<T> panel = a.block(k, k, a.rows - k, std::min(kPanel, count - k));
    factorise_panel(panel, taus + k);
    reflect(a.from(k, k + panel.columns), panel, taus + k, /*transposed=*/true);
  }
}

template <class T>
void form_q(MatrixOf<T> q, MatrixOf<T> a, const T* taus, int64_t count) {
  // From the last panel back, each finds the columns before its own still those of the identity.
  for (int64_t k = (count - 1) / kPanel * kPanel; k >= 0; k -= kPanel)
    reflect(q.from(k, k), a.block(k, k, a.rows - k, std::min(kPanel, count - k)), taus + k, /*transposed=*/false);
}

template <class T>
void multiply_by_q(MatrixOf<T> c, MatrixOf<T> a, const T* taus, int64_t count) {
  for (int64_t k = (count - 1) / kPanel * kPanel; k >= 0; k -= kPanel)
    reflect(c.from(k, 0), a.block(k, k, a.rows - k, std::min(kPanel, count - k)), taus + k, /*transposed=*/false);
}

template float find_reflection(float*, int64_t);
template void factorise_qr(MatrixOf<float>, float*);
template void form_q(MatrixOf<float>, MatrixOf<float>, const float*, int64_t);
template void multiply_by_q(MatrixOf<float>, MatrixOf<float>, const float*, int64_t);
template double find_reflection(double*, int64_t);
template void factorise_qr(MatrixOf<double>, double*);
template void form_q(MatrixOf<double>, MatrixOf<double>, const double*, int64_t);
template void multiply_by_q(MatrixOf<double>, MatrixOf<double>, const double*, int64_t);

}  // namespace pullback::kernels::columns
