// The eigenproblems whose vectors are complex, through the Schur form, in float64.
#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/linalg/batch.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/eigen.h"

namespace pullback::kernels {
namespace {

using Complex = std::complex<double>;

constexpr double kRounding = std::numeric_limits<double>::epsilon();

// The standard product looks for infinities, which keeps loops from being vectorised.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}
double size_of(Complex z) { return std::abs(z.real()) + std::abs(z.imag()); }

struct Square {
  explicit Square(int64_t order) : n(order), elements(order * order) {}
  Complex& operator()(int64_t i, int64_t j) { return elements[j * n + i]; }
  /// Of the real parts or, from 1, the imaginary ones.
  MatrixRef<double> part(int which) { return {reinterpret_cast<double*>(elements.data()) + which, 2, 2 * n}; }

  int64_t n;
  std::vector<Complex> elements;
};

/// The unitary `[c, s; -conj(s), c]` that takes `(x, y)` to the first axis.
struct Givens {
  Givens(Complex x, Complex y) {
    const double first = std::abs(x), length = std::hypot(first, std::abs(y));
    if (length > 0) c = first / length, s = (first > 0 ? x / first : 1) * (std::conj(y) / length);
  }
  void turn(Complex* x, Complex* y, int64_t count, int64_t step, bool from_the_right) const {
    const Complex sine = from_the_right ? std::conj(s) : s;
    for (int64_t i = 0; i < count * step; i += step) {
      const Complex first = x[i], second = y[i];
      x[i] = c * first + times(sine, second), y[i] = c * second - times(std::conj(sine), first);
    }
  }

  double c = 1;
  Complex s = 0;
};

/// Turns `a` into the triangular `t` of `a = q t q'`.
class Schur {
 public:
  Schur(Square& a, bool with_vectors) : q(with_vectors ? a.n : 0), t_(a), n_(a.n) {
    for (int64_t i = 0; i < q.n; ++i) q(i, i) = 1;
    for (int64_t j = 0; j + 2 < n_; ++j)
      for (int64_t i = n_ - 2; i > j; --i)
        if (t_(i + 1, j) != 0.0) rotate({t_(i, j), t_(i + 1, j)}, i, j, n_), t_(i + 1, j) = 0;
  }

  /// The shifted QR iteration. Returns whether it converged.
  bool iterate() {
    for (int64_t last = n_ - 1, tries = 0; last > 0;) {
      int64_t first = last;
      while (first > 0 && !splits_above(first)) --first;
      if (first == last) {
        --last, tries = 0;
        continue;
      }
      if (++tries > 30 * std::max<int64_t>(n_, 10)) return false;
      // Now and then an arbitrary shift breaks a cycle.
      const Complex shift = tries % 10 == 0 ? t_(last, last) + 0.75 * size_of(t_(last, last - 1)) : nearer_root(last);
      rotate({t_(first, first) - shift, t_(first + 1, first)}, first, first, std::min(first + 2, last) + 1);
      for (int64_t i = first + 1; i < last; ++i)
        rotate({t_(i, i - 1), t_(i + 1, i - 1)}, i, i - 1, std::min(i + 2, last) + 1), t_(i + 1, i - 1) = 0;
    }
    return true;
  }

  Square q;

 private:
  // Turns rows `i` and `i + 1` from a column on, and those columns down to a row.
  void rotate(const Givens& givens, int64_t i, int64_t column, int64_t rows) {
    givens.turn(&t_(i, column), &t_(i + 1, column), n_ - column, n_, false);
    givens.turn(&t_(0, i), &t_(0, i + 1), rows, 1, true);
    if (q.n > 0) givens.turn(&q(0, i), &q(0, i + 1), n_, 1, true);
  }

  bool splits_above(int64_t i) {
    const double neighbours = std::max(size_of(t_(i - 1, i - 1)) + size_of(t_(i, i)), kRounding);
    return size_of(t_(i, i - 1)) <= kRounding * neighbours && (t_(i, i - 1) = 0, true);
  }

  // Wilkinson's shift: the eigenvalue of the last two rows and columns that is nearer to the corner.
  Complex nearer_root(int64_t i) {
    const Complex across = t_(i - 1, i) * t_(i, i - 1), half_gap = (t_(i - 1, i - 1) - t_(i, i)) / 2.0;
    const Complex root = std::sqrt(half_gap * half_gap + across);
    const Complex divisor =
        std::max(half_gap + root, half_gap - root, [](Complex a, Complex b) { return std::norm(a) < std::norm(b); });
    return divisor == 0.0 ? t_(i, i) : t_(i, i) - across / divisor;
  }

  Square& t_;
  int64_t n_;
};

// Scales each column against its row by a power of two, since the error is relative to the largest element.
std::vector<double> balance(Square& a) {
  std::vector<double> scales(a.n, 1);
  for (bool changed = true; std::exchange(changed, false);)
    for (int64_t k = 0; k < a.n; ++k) {
      double column = 0, row = 0;
      for (int64_t i = 0; i < a.n; ++i) column += size_of(a(i, k)), row += size_of(a(k, i));
      if (column == 0 || row == 0) continue;
      const double factor = std::ldexp(1.0, (std::ilogb(row) - std::ilogb(column)) / 2);
      if (column * factor + row / factor >= 0.95 * (column + row) || std::abs(std::ilogb(scales[k] * factor)) > 256)
        continue;
      for (int64_t i = 0; i < a.n; ++i)
        if (i != k) a(i, k) *= factor, a(k, i) /= factor;
      scales[k] *= factor, changed = true;
    }
  return scales;
}

// Replaces the Schur vectors with unit eigenvectors, from the last back, each by substitution in `t`.
void solve_for_vectors(Square& t, Square& q, const std::vector<double>& scales) {
  std::vector<Complex> x(t.n);
  for (int64_t k = t.n - 1; k >= 0; --k) {
    std::fill(x.begin(), x.end(), 0), x[k] = 1;
    for (int64_t j = k; j >= 0; --j) {
      const Complex gap = t(k, k) - t(j, j);
      const double least = kRounding * std::max(size_of(t(k, k)), kRounding);
      if (j < k) x[j] /= size_of(gap) < least ? least : gap;
      if (const double size = size_of(x[j]); size > 1e50)
        for (Complex& element : x) element /= size;
      for (int64_t i = 0; i < j; ++i) x[i] += times(t(i, j), x[j]);
    }
    for (int64_t i = 0; i < t.n; ++i) q(i, k) = times(q(i, k), x[k]);
    for (int64_t j = 0; j < k; ++j)
      for (int64_t i = 0; i < t.n; ++i) q(i, k) += times(q(i, j), x[j]);
    double length = 0;
    for (int64_t i = 0; i < t.n; ++i) length = std::hypot(length, std::abs(q(i, k) *= scales[i]));
    for (int64_t i = 0; i < t.n; ++i) q(i, k) /= length;
  }
}

// Makes a real matrix's values exactly real or exactly conjugate, and puts each pair together, the upper one first.
void pair_up(std::vector<Complex>& values, std::vector<int64_t>& order) {
  const auto n = std::ssize(values);
  for (int64_t i = 0; i < n; ++i) {
    Complex& value = values[order[i]];
    const auto distance = [&](int64_t other) { return std::abs(values[other] - std::conj(value)); };
    const auto mirror = std::ranges::min_element(order.begin() + i, order.end(), {}, distance);
    if (*mirror == order[i] || std::abs(value.imag()) <= static_cast<double>(n) * kRounding) {
      value.imag(0);
      continue;
    }
    value = (value + std::conj(values[*mirror])) / 2.0, values[*mirror] = std::conj(value);
    std::swap(order[++i], *mirror);
    if (value.imag() < 0) std::swap(order[i - 1], order[i]);
  }
}

void eig_on_cpu(const View& values_real, const View& values_imag, const View& vectors_real, const View& vectors_imag,
                const View& info, const View& a_real, const View& a_imag, bool hermitian) {
  const auto decompose = [&](const columns::Item& item) {
    const int64_t n = item.rows(a_real);
    if (n == 0) return true;
    Square a(n);
    item.load(a.part(0), a_real);
    if (a_imag) item.load(a.part(1), a_imag);
    for (int64_t j = 0; hermitian && j < n; ++j)
      for (int64_t i = 0; i <= j; ++i) a(i, j) = i == j ? a(i, i).real() : std::conj(a(j, i));
    double largest = 0;
    for (const Complex z : a.elements) {
      if (!std::isfinite(z.real()) || !std::isfinite(z.imag())) return false;
      largest = std::max({largest, std::abs(z.real()), std::abs(z.imag())});
    }
    // Powers of two keep every square in range, and change no digit.
    double unit = largest > 0 ? std::ldexp(1.0, std::ilogb(largest)) : 1;
    for (Complex& z : a.elements) z /= unit;
    const std::vector<double> scales = hermitian ? std::vector<double>() : balance(a);
    if (largest > 0) {
      const double rest = std::ldexp(1.0, std::ilogb(size_of(std::ranges::max(a.elements, {}, size_of))));
      for (Complex& z : a.elements) z /= rest;
      unit *= rest;
    }

    Schur schur(a, static_cast<bool>(vectors_real));
    if (!schur.iterate()) return false;
    if (vectors_real && !hermitian) solve_for_vectors(a, schur.q, scales);
    std::vector<Complex> values(n);
    std::vector<int64_t> order(n);
    for (int64_t i = 0; i < n; ++i) values[i] = a(i, i), order[i] = i;
    if (hermitian) std::ranges::stable_sort(order, {}, [&](int64_t i) { return values[i].real(); });
    if (!a_imag) pair_up(values, order);

    const auto store = [&](const View& real, const View& imag) {
      item.store<double>(real, {a.part(0).data, 2, 2 * n}), item.store<double>(imag, {a.part(1).data, 2, 2 * n});
    };
    for (int64_t i = 0; i < n; ++i) a(i, 0) = values[order[i]] * unit;
    store(values_real, values_imag);
    for (int64_t j = 0; j < schur.q.n; ++j) std::copy_n(&schur.q(0, order[j]), n, &a(0, j));
    store(vectors_real, vectors_imag);
    return true;
  };
  columns::for_each_item(a_real, [&]<class>(const columns::Item& item) { item.store(info, !decompose(item)); });
}

}  // namespace

PULLBACK_KERNEL(eig, eig_on_cpu);

}  // namespace pullback::kernels
