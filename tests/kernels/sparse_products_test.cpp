#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "cpu/gemm/gemm_plan.h"
#include "cpu/gemm/gemm_sparse.h"
#include "cpu/simd/simd_choice.h"
#include "support/testing.h"

// Skipping a matrix's zeros must never show in a product's bits.
namespace {

using namespace pullback::kernels;

enum class Addend { kNone, kRow, kColumn, kResult };

template <class T>
struct Problem {
  Problem(int64_t m, int64_t k, int64_t n, double zeros) : m(m), k(k), n(n), a(m * k), b(k * n), start(m * n) {
    std::mt19937_64 engine(m * k + n);
    std::uniform_real_distribution<T> number(-1, 1);
    std::bernoulli_distribution is_zero(zeros);
    for (T& value : a) value = is_zero(engine) ? 0 * number(engine) : number(engine);
    for (T& value : b) value = number(engine);
    for (T& value : start) value = number(engine);
  }

  gemm::Product<T> into(std::vector<T>& c) const {
    c = start;
    const MatrixRef<const T> addends[] = {{}, {start.data(), 0, 1}, {start.data(), 1, 0}, {c.data(), n, 1}};
    return {m,
            n,
            k,
            {a.data(), transposed ? 1 : k, transposed ? m : 1},
            {b.data(), transposed ? 1 : n, transposed ? k : 1},
            {c.data(), n, 1},
            addends[static_cast<int>(addend)],
            alpha,
            T(0.7)};
  }

  /// Whether the whole product has the bits of its rows, which alone are too few to skip anything.
  bool matches_its_rows(std::vector<T>& whole) const {
    const gemm::Plan plan{gemm::Plan::kTiles, false, std::min<int64_t>(k, 150), transposed, true};
    std::vector<T> by_rows;
    gemm::run(plan, into(whole));
    const gemm::Product<T> product = into(by_rows);
    for (int64_t row = 0; row < m; ++row) gemm::run(plan, product.part(row, 1, 0, n));
    return std::memcmp(whole.data(), by_rows.data(), whole.size() * sizeof(T)) == 0;
  }

  bool skips_zeros() const {
    std::vector<T> c;
    bool fell_back = false;
    const auto note = [&](const gemm::Product<T>&) { fell_back = true; };
    return gemm::try_skipping_zeros<T>(into(c), std::min<int64_t>(k, 150), note) && !fell_back;
  }

  int64_t m, k, n;
  std::vector<T> a, b, start;
  bool transposed = false;
  Addend addend = Addend::kNone;
  T alpha = 1;
};

/// Prefers the one target that skips zeros.
struct OnAvx2 {
  OnAvx2() { pullback::kernels::choose_simd_target(available ? HWY_AVX2 : 0); }
  OnAvx2(const OnAvx2&) = delete;
  ~OnAvx2() { pullback::kernels::choose_simd_target(); }

  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  const bool available = std::count(targets.begin(), targets.end(), HWY_AVX2) > 0;
};

}  // namespace

TEMPLATE_TEST_CASE("a product that skips zeros has the bits of one that does not", "", float, double) {
  const OnAvx2 target;
  std::vector<TestType> c;
  int variant = 0;
  for (const int64_t n : {64, 67, 72, 80, 88, 96, 97, 112, 200}) {
    for (const int64_t k : {32, 61, 64, 136, 333}) {
      Problem<TestType> problem(++variant % 11 == 0 ? 200 : 37, k, n, 0.85);
      problem.transposed = variant % 3 == 0;
      problem.addend = static_cast<Addend>(variant % 7 % 4);
      problem.alpha = variant % 4 == 0 ? -1.3 : 1;
      CAPTURE(n, k);
      CHECK(problem.skips_zeros() == target.available);
      CHECK(problem.matches_its_rows(c));
    }
  }
}

TEMPLATE_TEST_CASE("a product is turned over for the zeros of its right operand, with the same bits", "", float,
                   double) {
  const OnAvx2 target;
  for (const Addend addend : {Addend::kNone, Addend::kRow, Addend::kColumn, Addend::kResult}) {
    Problem<TestType> problem(130, 300, 210, 0);
    problem.addend = addend;
    problem.alpha = -1.3;
    std::vector<TestType> upright, turned;
    const gemm::Plan dense = gemm::plan(problem.into(upright));
    REQUIRE_FALSE(dense.transposed);
    for (TestType& value : problem.b) value = value > 0.8 ? value : 0;
    gemm::run(dense, problem.into(upright));

    const gemm::Product<TestType> product = problem.into(turned);
    const gemm::Plan sparse = gemm::plan(product);
    CHECK(sparse.transposed == target.available);
    gemm::run(sparse, sparse.transposed ? product.transposed() : product);
    CHECK(std::memcmp(upright.data(), turned.data(), turned.size() * sizeof(TestType)) == 0);
  }
}

TEST_CASE("a matrix with few zeros is left to the tiles") {
  const OnAvx2 target;
  CHECK_FALSE(Problem<float>(64, 64, 256, 0).skips_zeros());
  CHECK_FALSE(Problem<float>(64, 64, 256, 0.1).skips_zeros());
  CHECK(Problem<float>(64, 64, 256, 0.6).skips_zeros() == target.available);
}

TEMPLATE_TEST_CASE("zero times infinity is NaN, however many zeros there are", "", float, double) {
  const OnAvx2 target;
  using Limits = std::numeric_limits<TestType>;
  std::vector<TestType> c;
  for (const TestType odd : {Limits::infinity(), Limits::quiet_NaN()}) {
    Problem<TestType> problem(40, 200, 250, 0.9);
    problem.addend = Addend::kResult;
    problem.a[170] = 0;
    problem.b[170 * 250 + 249] = odd;
    CHECK(problem.matches_its_rows(c));
    CHECK(std::isnan(c[249]));
    CHECK(std::isfinite(c[248]));
  }
}

TEMPLATE_TEST_CASE("a sum that underflows has the same sign, however many zeros follow", "", float, double) {
  const OnAvx2 target;
  Problem<TestType> problem(40, 64, 128, 1);
  std::fill(problem.a.begin(), problem.a.end(), 0);
  std::fill(problem.b.begin(), problem.b.end(), 1);
  problem.a[0] = -std::numeric_limits<TestType>::min();
  problem.b[0] = std::numeric_limits<TestType>::min();
  std::vector<TestType> c;
  CHECK(problem.matches_its_rows(c));
  CHECK_FALSE(std::signbit(c[0]));
}
