#include "cpu/linalg/householder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels::columns {
namespace {

constexpr int64_t kPanel = 32;

/// Multiplies `c` by the product of the panel's reflections, which is `1 - V T V'`, or by the transpose of that.
void reflect(Matrix c, Matrix panel, const double* taus, bool transposed) {
  if (c.columns == 0) return;
  const int64_t rows = panel.rows, width = panel.columns;
  const Scratch<double> memory((rows + 2 * width + 2 * c.columns) * width);
  const Matrix v{memory.data(), rows, width, rows};
  const Matrix small{v.data + rows * width, width, 2 * (width + c.columns), width};
  const Matrix overlaps = small.block(0, 0, width, width), t = small.block(0, width, width, width);
  const Matrix shares = small.block(0, 2 * width, width, c.columns), steps = small.from(0, 2 * width + c.columns);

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

void factorise_panel(Matrix panel, double* taus) {
  const Loops& run = loops();
  for (int64_t k = 0; k < panel.columns; ++k) {
    const int64_t below = panel.rows - k - 1;
    taus[k] = find_reflection(&panel(k, k), below + 1);
    const double* const v = &panel(k, k) + 1;
    for (int64_t j = k + 1; j < panel.columns; ++j) {
      double* const column = &panel(k, j);
      const double step = taus[k] * (column[0] + run.dot(v, column + 1, below));
      column[0] -= step;
      run.subtract_scaled(column + 1, step, v, below);
    }
  }
}

}  // namespace

double find_reflection(double* x, int64_t count) {
  const double head = x[0], tail = loops().dot(x + 1, x + 1, count - 1);
  if (tail <= std::numeric_limits<double>::min()) {
    // What a low rank leaves shrinks to this size, and its products with more of the same would be slow denormals.
    std::fill_n(x + 1, count - 1, 0);
    return 0;
  }
  // The sign keeps the divisor from cancelling.
  x[0] = (head >= 0 ? -1 : 1) * std::sqrt(head * head + tail);
  const double scale = 1 / (head - x[0]);
  for (int64_t i = 1; i < count; ++i) x[i] *= scale;
  return (x[0] - head) / x[0];
}

void factorise_qr(Matrix a, double* taus) {
  const int64_t count = std::min(a.rows, a.columns);
  for (int64_t k = 0; k < count; k += kPanel) {
    const Matrix panel = a.block(k, k, a.rows - k, std::min(kPanel, count - k));
    factorise_panel(panel, taus + k);
    reflect(a.from(k, k + panel.columns), panel, taus + k, /*transposed=*/true);
  }
}

void form_q(Matrix q, Matrix a, const double* taus, int64_t count) {
  // From the last panel back, each finds the columns before its own still those of the identity.
  for (int64_t k = (count - 1) / kPanel * kPanel; k >= 0; k -= kPanel)
    reflect(q.from(k, k), a.block(k, k, a.rows - k, std::min(kPanel, count - k)), taus + k, /*transposed=*/false);
}

}  // namespace pullback::kernels::columns
