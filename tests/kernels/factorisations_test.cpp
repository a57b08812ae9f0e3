#include <cmath>
#include <map>

#include "kernels/simd_targets.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

Tensor with_spectrum(const Tensor& values) {
  const Tensor q = std::get<0>(linalg_qr(sample({values.size(0), values.size(0)}, 9))), a = q.mul(values).mm(q.t());
  return a.tril() + a.tril(-1).t();
}

Tensor tridiagonal(const Tensor& diagonal, const Tensor& beside) {
  return diagonal.diag() + beside.diag(1) + beside.diag(-1);
}

/// Symmetric, with a largest element near one.
std::map<std::string, Tensor> hard_matrices(int64_t n) {
  const Tensor steps = arange(n, kDouble), random = sample({n, n}), thin = sample({n, 3}, 2);
  const Tensor grades = steps.mul(-300.0 / n).exp(), plain = random + random.t(), gram = thin.mm(thin.t());
  return {{"random", plain},
          {"zero", zeros({n, n}, kDouble)},
          {"identity", eye(n, kDouble)},
          {"ones", ones({n, n}, kDouble)},
          {"rank three", gram + gram.t()},
          {"exchange", eye(n, kDouble).flip(0)},
          {"Hilbert", (steps.unsqueeze(1) + steps + 1).reciprocal()},
          {"Wilkinson", tridiagonal((steps - n / 2).abs(), ones(n - 1, kDouble)) / n},
          {"zero diagonal", tridiagonal(zeros(n, kDouble), grades.slice(0, 1))},
          {"falling", plain * grades.outer(grades)},
          {"rising", (plain * grades.outer(grades)).flip({0, 1})},
          {"clusters", with_spectrum(steps.remainder(3) + steps * 1e-15)},
          {"geometric", with_spectrum(steps.mul(-36.0 / n).exp())}};
}

bool has_orthonormal_columns(const Tensor& q) { return close(q.t().mm(q), eye(q.size(1), kDouble), 1e-13); }

}  // namespace

TEST_CASE("Hard matrices are decomposed to the last few digits") {
  on_each_simd_target([] {
    for (const int64_t n : {2, 3, 9, 17, 33, 64, 131}) {
      for (const auto& [name, a] : hard_matrices(n)) {
        INFO(name << " of order " << n);
        const auto [values, vectors] = linalg_eigh(a);
        CHECK((close(vectors.mul(values).mm(vectors.t()), a) && has_orthonormal_columns(vectors)));
        CHECK((same_bits(linalg_eigvalsh(a), values) && values.diff().ge(0).all().item<bool>()));
        const auto [u, s, vh] = linalg_svd(a);
        CHECK((close(u.mul(s).mm(vh), a) && has_orthonormal_columns(u) && has_orthonormal_columns(vh)));
        CHECK(close(s, std::get<0>(values.abs().sort(0, true))));
        const auto [q, r] = linalg_qr(a);
        CHECK((close(q.mm(r), a) && has_orthonormal_columns(q)));
      }
    }
  });
}

TEST_CASE("Hard matrices of floats are decomposed to float32's precision") {
  on_each_simd_target([] {
    for (const int64_t n : {2, 5, 33, 131}) {
      // The roundings of a constant column all go one way, so the bound is a few epsilons for each row.
      const auto near = [n](const Tensor& a, const Tensor& b) { return close(a.to(kDouble), b.to(kDouble), 1e-6 * n); };
      const auto is_orthonormal = [&](const Tensor& q) { return near(q.t().mm(q), eye(q.size(1))); };
      for (const auto& [name, wide] : hard_matrices(n)) {
        INFO(name << " of order " << n);
        const Tensor a = wide.to(kFloat), tall = cat({a, a.flip(1)});
        const auto [values, vectors] = linalg_eigh(a);
        CHECK((near(vectors.mul(values).mm(vectors.t()), a) && is_orthonormal(vectors)));
        const auto [u, s, vh] = linalg_svd(tall);
        CHECK((near(u.slice(1, 0, n).mul(s).mm(vh), tall) && is_orthonormal(u) && is_orthonormal(vh)));
        const auto [q, r] = linalg_qr(tall);
        CHECK((near(q.mm(r), tall) && is_orthonormal(q)));
        const auto [p, l, upper] = linalg_lu(a);
        CHECK(near(p.mm(l).mm(upper), a));
      }
    }
  });
}

TEST_CASE("QR keeps the digits of each column, whatever its scale") {
  const Tensor a = sample({40, 3}).to(kFloat), scales = constant({1e30, 1e-30, 1}).to(kFloat);
  const auto [q, r] = linalg_qr(a * scales);
  CHECK(close((q.mm(r) / scales).to(kDouble), a.to(kDouble), 1e-6));
}

TEST_CASE("Triangles of any size and layout are solved, and their other half is not read") {
  on_each_simd_target([] {
    for (const int64_t n : {1, 7, 32, 33, 150}) {
      const Tensor square = sample({n, n}) / n + eye(n, kDouble) * 2;
      for (const int64_t sides : {1, 5, 70, 201}) {
        for (int form = 0; form < 8; ++form) {
          const bool upper = form & 1, unit = form & 2, narrow = form & 4;
          const Tensor half = upper ? square.triu(unit) : square.tril(-int64_t{unit});
          const Tensor a = unit ? half + eye(n, kDouble) : half, b = sample({n, sides}, 2);
          const Tensor given = half.where(half.ne(0), NAN),
                       x = narrow ? linalg_solve_triangular(given.to(kFloat).t().contiguous().t(), b.to(kFloat), upper,
                                                            true, unit)
                                  : linalg_solve_triangular(given, b, upper, true, unit);
          INFO(n << " by " << sides << " in form " << form);
          CHECK(close(a.mm(x.to(kDouble)), b, narrow ? 1e-5 : 1e-13));
        }
      }
    }
  });
}

TEST_CASE("A known spectrum is found at any scale") {
  // The second difference has the eigenvalues 2 - 2 cos(k pi / (n + 1)).
  const int64_t n = 90;
  const Tensor a = tridiagonal(full(n, 2, kDouble), full(n - 1, -1, kDouble));
  const Tensor expected = 2 - 2 * arange(1, n + 1, kDouble).mul(M_PI / (n + 1)).cos();
  for (const double scale : {1e-290, 1.0, 1e290}) CHECK(close(linalg_eigvalsh(a * scale) / scale, expected, 1e-14));
  CHECK(linalg_matrix_rank(sample({120, 7}).mm(sample({7, 80}, 2))).item<int64_t>() == 7);
  const Tensor narrow = with_spectrum(linspace(0, -12, n, kDouble).exp()).to(kFloat);
  CHECK(close(linalg_svdvals(narrow) / linalg_svdvals(narrow.to(kDouble)), ones(n, kDouble), 2e-7));
}

TEST_CASE("Large factorisations have the same bits with any number of threads, and on a simulated device") {
  const auto results = [](int threads, Device device) {
    const ThreadCount count(threads);
    const Tensor tall = sample({610, 270}).to(device), gram = tall.t().mm(tall);
    const auto [u, s, vh] = linalg_svd(tall, false);
    const auto [values, vectors] = linalg_eigh(gram);
    const auto [q, r] = linalg_qr(tall.t());
    return std::vector{
        u, s, vh, values, vectors, q, r, inverse(gram), linalg_cholesky(gram), linalg_solve(gram, tall.t())};
  };
  const std::vector<Tensor> expected = results(1, kCPU);
  CHECK(close(expected[7].mm(expected[8]).mm(expected[8].t()), eye(270, kDouble)));
  for (const std::vector<Tensor>& actual : {results(2, kCPU), results(7, kCPU), results(3, Device("sim:0"))})
    for (size_t i = 0; i < actual.size(); ++i) CHECK(same_bits(actual[i].cpu(), expected[i]));
}

TEST_CASE("Singular matrices of any shape are decomposed") {
  const int64_t n = 70;
  const Tensor steps = arange(n, kDouble), holes = sample({n}).masked_fill(steps.remainder(3).eq(0), 0);
  const Tensor low = sample({n, 5}).mm(sample({5, n}, 2)), shift = ones(n - 1, kDouble).diag(1);
  for (const Tensor& square :
       {low, low.to(kFloat).to(kDouble), shift, shift + holes.diag(), shift + holes.diag() * 1e-17,
        sample({n, n}) * holes, (sample({n, n}) * holes).t(), shift + eye(n, kDouble) * 0.1}) {
    for (const Tensor& a : {square, square.slice(0, 0, 40), square.slice(1, 0, 40)}) {
      const auto [u, s, vh] = linalg_svd(a, false);
      CHECK((close(u.mul(s).mm(vh), a) && has_orthonormal_columns(u) && has_orthonormal_columns(vh.t())));
      CHECK((same_bits(linalg_svdvals(a), s) && s.diff().le(0).all().item<bool>() && s[-1].item<double>() >= 0));
    }
  }
}
