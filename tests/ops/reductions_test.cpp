#include "pullback/ops/reductions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/simd_targets.h"
#include "pullback/engine/autograd.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/softmax.h"
#include "support/results.h"
#include "support/slopes.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity(), kNan = std::numeric_limits<double>::quiet_NaN();
using Sizes = std::vector<int64_t>;

/// The elements that make each result, by a plain walk in row-major order.
std::vector<Values> groups_of(const Tensor& x, const Sizes& dims) {
  const Values values = values_of(x);
  std::vector<Values> groups(1);
  for (int64_t flat = 0; flat < x.numel(); ++flat) {
    size_t group = 0, step = 1;
    for (int64_t dim = x.dim() - 1, rest = flat; dim >= 0; rest /= x.size(dim--))
      if (std::find(dims.begin(), dims.end(), dim) == dims.end())
        group += rest % x.size(dim) * step, step *= x.size(dim);
    groups.resize(step);
    groups[group].push_back(values[flat]);
  }
  return groups;
}

void check_against_loops(const Tensor& x, const Sizes& dims) {
  INFO(x.sizes() << " with strides " << x.strides() << " in " << x.scalar_type() << " over " << IntArrayRef(dims));
  Values sums, highest, variances, counts;
  for (const Values& group : groups_of(x, dims)) {
    double total = 0, squares = 0, count = 0, size = static_cast<double>(group.size());
    for (const double value : group) total += value, count += value != 0;
    for (const double value : group) squares += (value - total / size) * (value - total / size);
    sums.push_back(total), variances.push_back(squares / size), counts.push_back(count);
    highest.push_back(*std::max_element(group.begin(), group.end()));
  }
  const double tolerance = x.scalar_type() == kFloat ? 1e-7 : x.scalar_type() == kHalf ? 1e-3 : 1e-11;
  CHECK(holds(x.sum(dims, false, x.is_floating_point() ? kDouble : kLong), sums, 1e-11));
  CHECK(holds(x.amax(dims), highest, 0));
  CHECK(holds(x.count_nonzero(dims), counts, 0));
  if (x.is_floating_point()) CHECK(holds(x.var(dims, false), variances, tolerance));
}

}  // namespace

TEST_CASE("reductions match plain loops over every set of dimensions, layout and kind of dtype") {
  for (const ScalarType dtype : {kDouble, kFloat, kHalf, kLong, kShort, kByte, kBool}) {
    const Tensor x = sample({3, 9, 70}, 1, -20, 60).relu().to(dtype);
    for (const Tensor& view : {x, x.permute({2, 0, 1}), x.slice(2, 1, 70, 3), x.narrow(1, 2, 1).expand({3, 11, 70})})
      for (const Sizes& dims : {Sizes{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}) check_against_loops(view, dims);
  }
}

TEST_CASE("reductions match plain loops where they are cut into tiles and chunks") {
  for (const Sizes& sizes : {Sizes{70001, 1}, {23001, 3}, {5001, 17}, {67, 1031}, {2, 35003}})
    for (const Sizes& dims : {Sizes{0}, {1}}) check_against_loops(sample(sizes).to(kFloat), dims);
}

TEST_CASE("reductions of random shapes and strides match plain loops on each SIMD target") {
  on_each_simd_target([] {
    std::mt19937_64 random(5);
    for (int trial = 0; trial < 150; ++trial) {
      const auto rank = static_cast<int64_t>(1 + random() % 4);
      Sizes sizes, order(rank), dims;
      for (int64_t dim = 0; dim < rank; ++dim) sizes.push_back(1 + random() % (dim == rank - 1 ? 150 : 6));
      std::iota(order.begin(), order.end(), 0);
      std::shuffle(order.begin(), order.end(), random);
      Tensor x = sample(sizes, trial, -20, 60).relu().to(std::array{kFloat, kDouble, kHalf, kInt}[random() % 4]);
      for (int64_t dim = 0; dim < rank; ++dim) {
        if (random() % 4 == 0) x = x.slice(dim, x.size(dim) / 3, {}, 1 + random() % 3);
        if (random() % 2 == 0 || (dims.empty() && dim == rank - 1)) dims.push_back(dim);
      }
      check_against_loops(x.permute(order), dims);
    }
  });
}

TEST_CASE("reductions, scans and softmax give the same bits at any thread count") {
  const std::vector<Function> functions{
      AT(x.sum()),  AT(x.sum(0)),    AT(x.sum(2)),     AT(x.mean({0, 2})),   AT(x.var({0, 1}, true)),
      AT(x.norm()), AT(x.cumsum(1)), AT(x.softmax(0)), AT(x.log_softmax(2)), AT(x.logsumexp(1))};
  for (const ScalarType dtype : {kFloat, kDouble})
    for (const Function& function : functions)
      CHECK(same_at_any_thread_count(function, sample({37, 29, 131}).to(dtype)));
}

TEST_CASE("long float32 sums do not drift") {
  const Tensor terms = full({1}, 0.7f).expand({1 << 21}).contiguous();
  CHECK(holds(terms.mean(), {0.7f}, 0));
  CHECK(holds(terms.view({-1, 2}).mean(0), {0.7f, 0.7f}, 0));
  CHECK(holds(terms.cumsum(0)[-1], {0.7f * 0x1p21}, 0));
  CHECK(holds(terms.norm(), {0.7f * std::sqrt(0x1p21)}, 1e-7));
  CHECK(holds(terms.view({-1, 2}).softmax(0)[5].mul(1 << 20), {1, 1}, 1e-6));
  CHECK(holds(full({4}, 1e30f).norm(), {2e30}, 1e-7));
}

TEST_CASE("integers and bools are summed in int64") {
  CHECK(full({70001}, 70001, kInt).sum().item<int64_t>() == 70001LL * 70001);
  CHECK(full({3}, (1LL << 60) + 1, kLong).sum().item<int64_t>() == 3 * ((1LL << 60) + 1));
  CHECK(holds(full({3}, 200, kByte).prod(), {8e6}));
  CHECK(holds(ones({3}, kBool).cumsum(0), {1, 2, 3}));
  CHECK(holds(constant({1.9, 1.9}).sum(kLong), {2}));
  CHECK(ones({3}, kChar).cumprod(0).scalar_type() == kLong);
  CHECK(ones({3}, kByte).all().scalar_type() == kByte);
}

TEST_CASE("all and any look at every element") {
  for (const ScalarType dtype : {kBool, kByte, kChar, kFloat})
    for (const int64_t position : {0, 64, 99}) {
      const Tensor x = zeros({100}, dtype), full = ones({100}, dtype);
      CHECK((!x.any().is_nonzero() && full.all().is_nonzero()));
      x[position] = x.is_signed() ? -1 : 1, full[position] = 0;
      CHECK((x.any().is_nonzero() && !full.all().is_nonzero()));
    }
  for (const ScalarType dtype : {kHalf, kFloat, kDouble})
    CHECK(holds(constant({-1, kNan, 0, kNan, kNan, -0.0}, {3, 2}).to(dtype).all(1), {1, 0, 0}));
  CHECK(holds(constant({-1, kNan}).all(), {1}));
  CHECK(holds(zeros({2, 0}).all(1), {1, 1}));
}

TEST_CASE("a NaN wins wherever it stands") {
  for (int64_t position = 0; position < 45; ++position) {
    const Tensor x = sample({45}).to(kFloat);
    x[position] = kNan;
    const Tensor columns = x.unsqueeze(1).expand({45, 19}).contiguous();
    CHECK(x.max().isnan().is_nonzero());
    CHECK(x.argmin().item<int64_t>() == position);
    CHECK(columns.amin(0).isnan().logical_and(columns.softmax(0)[0].isnan()).all().is_nonzero());
    CHECK(x.norm(kInf).isnan().logical_and(x.softmax(0).isnan()).all().is_nonzero());
  }
}

TEST_CASE("ties follow their conventions") {
  const Tensor x = constant({1, 3, 3, 0});
  CHECK(holds(slope(AT(x.max()), x), {0, 0.5, 0.5, 0}));
  CHECK(holds(slope(AT(std::get<0>(x.max(0))), x), {0, 1, 0, 0}));
  CHECK(holds(std::get<1>(x.cummax(0)), {0, 1, 2, 2}));
  CHECK(holds(std::get<1>(constant({-kInf, -kInf}).max(0)), {0}));
  CHECK(holds(x.view({2, 2}).t().argmin(), {3}));
}

TEST_CASE("equal values have no spread and no gradient") {
  for (const ScalarType dtype : {kFloat, kDouble})
    for (const double value : {0.1, -731.3}) {
      const Tensor level = full({1000}, value, dtype);
      CHECK(holds(level.std(), {0}, 0));
      CHECK(holds(slope(AT(x.std()), level).abs().max(), {0}, 0));
    }
  CHECK(holds(constant({1e9 + 1, 1e9 + 2, 1e9 + 3}).var(), {1}));
  CHECK(holds(constant({1, 2, 3, 6}).var(0, Scalar(0.5)), {4}));
}

TEST_CASE("norms take the smallest subgradient") {
  for (const double p : {0.5, 1.0, 1.5, 2.0, 3.0, kInf}) {
    CHECK(holds(slope(AT(x.norm(p)), constant({0, 0})), {0, 0}));
    CHECK(holds(slope(AT(x.norm(p)), constant({0, -2})), {0, -1}));
  }
  const Tensor matrix = constant({3, 0, -4, 12}, {2, 2});
  CHECK(holds(linalg_norm(matrix), {13}));
  CHECK(holds(matrix.norm(0), {3}));
  CHECK(holds(norm_except_dim(matrix, 2, 1), {5, 12}));
  CHECK(holds(matrix.renorm(2, 1, 6), {3, 0, -4, 6}, 1e-7));
}

TEST_CASE("products with zeros have higher derivatives") {
  CHECK(holds(slope(AT(x.prod()), constant({2, 0, 7})), {0, 14, 0}));
  CHECK(holds(slope(AT(x.prod()), constant({2, 0, 7, 0}), 2), {0, 14, 0, 14}));
  CHECK(holds(slope(AT(x.prod(1)), constant({2, 0, 1, kNan}, {2, 2}))[0], {0, 2}));
  CHECK(holds(slope(AT(x.cumprod(0)), constant({2, 0, 7})), {1, 16, 0}));
  CHECK(holds(slope(AT(x.cumprod(0)), constant({2, 0, 7}), 3), {2, 2, 2}));
}

TEST_CASE("exponentials survive offsets and masks") {
  const Tensor far = full({4}, -1e9f);
  CHECK(holds(far.log_softmax(0)[0], {-std::log(4.0)}, 1e-7));
  CHECK(holds(slope(AT(x.logsumexp(0)), far), {0.25, 0.25, 0.25, 0.25}));
  CHECK(holds(constant({-kInf, -kInf, kInf, 1}, {2, 2}).logsumexp(1), {-kInf, kInf}));
  CHECK(holds(slope(AT(x.logsumexp(0)), constant({-kInf, -kInf})), {0, 0}));
  CHECK(holds(constant({-kInf, 1000, 1000}).logcumsumexp(0), {-kInf, 1000, 1000 + std::log(2.0)}));
  CHECK(holds(slope(AT(x.logcumsumexp(0)), constant({-kInf, 1000, 1000})), {0, 1.5, 0.5}));
  CHECK(holds(slope(AT(x.logcumsumexp(0)), constant({0, 0, kInf, 1})).slice(0, 0, 2), {1.5, 0.5}));
  CHECK(holds(constant({0, -kInf, std::log(3.0)}).softmax(0), {0.25, 0, 0.75}));
}

TEST_CASE("empty and 0-dimensional tensors go forward and backward") {
  const Tensor none = sample({2, 0});
  CHECK(holds(none.sum(1), {0, 0}));
  CHECK(holds(none.prod(1), {1, 1}));
  CHECK(holds(none.mean(), {kNan}));
  CHECK(holds(none.logsumexp(1), {-kInf, -kInf}));
  CHECK((none.all().is_nonzero() && !none.any().is_nonzero() && none.amax(0).numel() == 0));
  for (const Function& f : {AT(x.sum(0)), AT(x.prod(1)), AT(x.cumprod(1)), AT(x.softmax(1)), AT(x.norm()),
                            AT(x.logsumexp(1)), AT(std::get<0>(x.cummin(1))), AT(std::get<0>(x.max(0)))})
    CHECK(slope(f, none).sizes() == none.sizes());
  for (const Function& f : {AT(x.sum(-1, true)), AT(x.prod(0)), AT(x.cumprod(0)), AT(x.logsumexp(0)), AT(x.amin()),
                            AT(std::get<0>(x.max(0))), AT(x.logcumsumexp(0))}) {
    const Tensor number = constant({3}).view(IntArrayRef());
    CHECK((f(number).dim() == 0 && holds(f(number), {3}) && holds(slope(f, number), {1})));
  }
  CHECK(holds(slope(AT(x.prod()), constant({0}).view(IntArrayRef())), {1}));
}

TEST_CASE("differences, integrals and writes") {
  const Tensor y = constant({1, 4, 9, 16});
  CHECK(holds(y.diff(2), {2, 2}));
  CHECK(y.diff(1LL << 60).numel() == 0);
  CHECK(holds(trapezoid(y, constant({0, 1, 3, 4})), {28}));
  CHECK(holds(cumulative_trapezoid(y, 2), {5, 18, 43}));
  Tensor out = empty({0}, kDouble);
  CHECK(holds(sum_out(out, y.view({2, 2}), 0), {10, 20}));
  CHECK(holds(y.cumsum_(0), {1, 5, 14, 30}));
}

TEST_CASE("reductions refuse bad arguments") {
  const Tensor x = sample({2, 3});
  CHECK_REFUSED(x.sum(7), IndexError, "sum", "7");
  CHECK_REFUSED(x.mean({1, -1}), ValueError, "twice");
  CHECK_REFUSED(x.to(kLong).mean(), TypeError, "int64");
  CHECK_REFUSED(x.to(kInt).softmax(0), TypeError, "int32");
  CHECK_REFUSED(sample({2, 0}).argmax(1), ShapeError, "[2, 0]");
  CHECK_REFUSED(x.sum_to_size({2}), ShapeError, "[2]");
  CHECK_REFUSED(x.cumsum_(0, kFloat), TypeError, "float32");
  CHECK_REFUSED(trapezoid(x, sample({2})), ShapeError, "[2]");
  CHECK_REFUSED(Tensor().norm(), TypeError, "undefined");
}

TEST_CASE("covariances weigh observations as repeating them would") {
  const Tensor x = constant({0, 1, 5, 2, 1, 0}, {{2, 3}}), counts = constant({2, 0, 1});
  const Tensor repeated = constant({0, 0, 5, 2, 2, 0}, {{2, 3}});
  const double correlation = -2.5 / std::sqrt(7);
  check_results({{x.cov(), {2, 2}, {7, -2.5, -2.5, 1}},
                 {cov(x[1].to(kLong), 0), {}, {2.0 / 3}},
                 {cov(x, 1, counts.to(kLong)), {2, 2}, values_of(cov(repeated))},
                 {cov(x[0], 1, {}, counts), {}, {12.5}},
                 {x.corrcoef(), {2, 2}, {1, correlation, correlation, 1}},
                 {corrcoef(x[0]), {}, {1}}});
  check_refusals({{CALL(cov(x, 1, counts)), "integers"},
                  {CALL(cov(x, 1, {}, counts.neg())), "-2"},
                  {CALL(cov(x, 1, {}, counts.mul(0))), "add up to 0"},
                  {CALL(cov(x, 1, {}, x)), "3 observations"}});
}
