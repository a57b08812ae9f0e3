#include "pullback/ops/sorting.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "pullback/engine/autograd.h"
#include "pullback/ops/factories.h"
#include "support/results.h"

using namespace pullback;
using namespace testing;
using std::get;

namespace {

Values stable_order(const Values& values, bool descending) {
  const auto less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  Values order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t i, size_t j) {
    return descending ? less(values[j], values[i]) : less(values[i], values[j]);
  });
  return order;
}

// Both signs, with ties if `spread` is small, and every special value that the dtype has.
Tensor awkward(int64_t count, double spread, ScalarType dtype) {
  Tensor x = sample(count, count, isSignedType(dtype) ? -spread : 0, spread).round().to(dtype);
  int64_t at = 0;
  for (const double special : {-0.f, NAN, INFINITY, -NAN, -INFINITY, 0.f})
    if (isFloatingType(dtype) && (at += 3) < count) x[at] = special;
  return x;
}

}  // namespace

TEST_CASE("every way of ranking agrees with a stable sort") {
  for (const ScalarType dtype : {kFloat, kDouble, kBFloat16, kLong, kInt, kByte})
    for (const int64_t count : {1, 20, 60, 3000})
      for (const double spread : {3.0, dtype == kByte ? 255 : 2e9}) {
        INFO(dtype_name(dtype) << ", " << count << " elements within " << spread);
        const Tensor x = awkward(count, spread, dtype);
        const Values up = stable_order(values_of(x), false), down = stable_order(values_of(x), true);
        CHECK((holds(x.argsort(), up) && holds(get<1>(x.sort(0, true)), down)));
        for (const int64_t k : {int64_t{1}, count / 40 + 1, count / 2 + 1, count})
          CHECK((holds(get<1>(x.topk(k)), Values(down.begin(), down.begin() + k)) &&
                 holds(get<1>(x.kthvalue(k)), {up[k - 1]})));
      }
}

TEST_CASE("a leading bool asks argsort for stability, and is no dimension") {
  const Tensor x = tensor({3, 1, 2, 0}).view({1, 2, 2});
  CHECK(holds(x.argsort(true), {1, 0, 1, 0}));
  CHECK(holds(x.argsort(true, 2), {1, 0, 1, 0}));
  CHECK(holds(argsort(x, true, 1), {1, 1, 0, 0}));
}

TEST_CASE("searchsorted agrees with the standard searches") {
  const Tensor queries = arange(-4, 5, 0.25);
  for (const int64_t length : {0, 1, 2, 7, 64, 65})
    for (const bool right : {false, true}) {
      const Tensor sorted = sample(length, 1, -3, 3).round().msort();
      const Values row = values_of(sorted);
      Values expected = values_of(queries);
      for (double& q : expected)
        q = (right ? std::upper_bound(row.begin(), row.end(), q) : std::lower_bound(row.begin(), row.end(), q)) -
            row.begin();
      CHECK(holds(searchsorted(sorted, queries, false, right), expected));
    }
}

TEST_CASE("order statistics give the right values") {
  const Tensor x = constant({4, 1, 3, 2, 1, NAN, NAN, 0}, {2, 4}), tied = leaf({2, 1, 2, 3});
  check_results({
      {get<1>(x.median(1)), {2}, {3, 1}},
      {get<0>(x.nanmedian(1, true)), {2, 1}, {2, 0}},
      {x.median(), {}, {NAN}},
      {x.nanmedian(), {}, {1}},
      {empty(0).median(), {}, {NAN}},
      {autograd::grad({tied.median()}, {tied})[0], {4}, {0.5, 0, 0.5, 0}},
      {get<1>(tensor({3, 1, 3, 1, 2}).mode()), {}, {3}},
      {get<0>(x[0][0].sort()), {}, {4}},
      {get<0>(empty({0, 3}).kthvalue(2)), {0}, {}},
      {x.quantile(0.5, 1), {2}, {2.5, NAN}},
      {x.nanquantile(constant({0, 0.75}), 1, true), {2, 2, 1}, {1, 0, 3.25, 0.75}},
      {x[0].quantile(0.4, {}, true, "higher"), {1}, {3}},
      {x[0].quantile(0.4, {}, false, "midpoint"), {}, {2.5}},
  });
}

TEST_CASE("searches, groups and counts give the right values") {
  const Tensor x = tensor({{2, 1}, {1, 5}, {2, 1}, {1, 0}}), edges = tensor({1., 2., 4.});
  const auto elements = _unique2(x, true, true, true), rows = unique_dim(x, 0),
             runs = unique_consecutive(x, true, true);
  check_results({
      {get<0>(elements), {4}, {0, 1, 2, 5}},
      {get<1>(elements), {4, 2}, {2, 1, 1, 3, 2, 1, 1, 0}},
      {get<2>(elements), {4}, {1, 4, 2, 1}},
      {get<0>(rows), {3, 2}, {1, 0, 1, 5, 2, 1}},
      {get<1>(rows), {4}, {2, 1, 2, 0}},
      {get<2>(runs), {6}, {1, 2, 1, 1, 2, 1}},
      {get<1>(_unique(x)), {0}, {}},
      {get<1>(_unique(empty({0, 2}), true, true)), {0, 2}, {}},
      {searchsorted(edges, tensor({NAN, -INFINITY})), {2}, {3, 0}},
      {searchsorted(tensor({1, 2}), 1.5), {}, {1}},
      {searchsorted(edges.flip(0), 2, false, false, "right", tensor({2, 1, 0})), {}, {2}},
      {searchsorted(tensor({{1, 3}, {5, 7}}), tensor({{4}, {4}})), {2, 1}, {2, 0}},
      {isin(x[1], edges), {2}, {1, 0}},
      {isin(tensor({-1, 4, 5, 98, 99}), arange(98, -1, -2), false, true), {5}, {1, 0, 1, 0, 1}},
      {bincount(tensor({2, 0, 2}), {}, 4), {4}, {1, 0, 2, 0}},
      {bincount(tensor({2, 0, 2}), edges), {3}, {2, 0, 5}},
      {histc(tensor({0.f, 1.f, 2.f, 3.f, NAN}), 2, 0, 2), {2}, {1, 2}},
      {histc(ones(2), 4), {4}, {0, 0, 2, 0}},
  });
}

TEST_CASE("bins in the user's buffer may be overwritten before backward") {
  int64_t buffer[] = {1, 0};
  const Tensor weights = leaf({1, 2}), totals = bincount(from_blob(buffer, 2, kLong), weights);
  buffer[0] = 0, buffer[1] = 1 << 30;
  totals.backward(constant({10, 20}));
  CHECK(holds(weights.grad(), {20, 10}));
}

TEST_CASE("sorting ops refuse bad arguments") {
  const Tensor x = sample({2, 3});
  check_refusals({
      {CALL(x.sort(2)), "dimension 2"},
      {CALL(x.topk(4)), "k is 4"},
      {CALL(x.kthvalue(0)), "k is 0"},
      {CALL(empty({2, 0}).median(1)), "no element"},
      {CALL(x.quantile(50)), "percentage"},
      {CALL(x.quantile(0.5, 0, false, "cubic")), "cubic"},
      {CALL(searchsorted(x, x.t())), "last dimension"},
      {CALL(searchsorted(x, x, false, true, "left")), "left"},
      {CALL(bincount(tensor({1, -6}))), "-6"},
      {CALL(histc(tensor({1.f, NAN}))), "finite"},
  });
}

TEST_CASE("histogram counts between edges, the last of them included") {
  const Tensor x = constant({-1, 0, 0.5, 1, 1, 4, 5, NAN}), edges = constant({0, 1, 4});
  const Tensor weights = leaf({1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor weighted = get<0>(histogram(x, edges, weights));
  weighted.backward(constant({10, 20}));
  check_results({{get<0>(x.histogram(edges)), {2}, {2, 3}},
                 {weighted, {2}, {5, 15}},
                 {weights.grad(), {8}, {0, 10, 10, 20, 20, 20, 0, 0}},
                 {get<0>(histogram(x, edges, {}, true)), {2}, {0.4, 0.2}},
                 {get<0>(histogram(x, 2, Values{0, 2})), {2}, {2, 2}},
                 {get<0>(x.slice(0, 0, -1).histogram(3)), {3}, {3, 2, 2}},
                 {get<1>(histogram(ones(3), 2)), {3}, {0.5, 1, 1.5}},
                 {get<0>(histogram(ones(0), 2)), {2}, {0, 0}}});
  check_refusals({{CALL(histogram(x, 3)), "must be finite"},
                  {CALL(histogram(x, 0)), "bins"},
                  {CALL(histogram(x, edges.flip(0))), "must rise"},
                  {CALL(histogram(x, edges.to(kFloat))), "dtype"},
                  {CALL(histogram(x, edges, edges)), "shape of the input"}});
}

TEST_CASE("wide slices are ordered by as many columns as it takes") {
  for (const int64_t decisive : {0, 2, 9, 19}) {
    const Tensor rows = zeros({4, 20}, kDouble);
    rows.select(1, decisive).copy_(constant({2, 1, 2, 0}));
    const auto [slices, inverse, counts] = unique_dim(rows, 0);
    CHECK((holds(slices.select(1, decisive), {0, 1, 2}) && holds(inverse, {2, 1, 2, 0}) && holds(counts, {1, 1, 2})));
  }
}
