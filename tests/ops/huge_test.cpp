// Tensors of more than 2^31 elements. The tests tagged [huge] need 12 GB, and run only when asked for.

#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr int64_t kRows = (1 << 15) + 2, kColumns = 1 << 16, kCount = kRows * kColumns;
constexpr double kLast = kCount - 1;

// Ones, but for a 5 in the last place.
Tensor marked(ScalarType dtype) {
  Tensor x = ones({kRows, kColumns}, dtype);
  x[-1][-1] = 5;
  return x;
}

// Checks the last elements. One check to a statement, since a statement keeps all its temporaries.
bool ends_with(const Tensor& x, const Values& expected, double tolerance = 0) {
  return holds(x.reshape(-1).slice(0, -std::ssize(expected)), expected, tolerance);
}

}  // namespace

TEST_CASE("views count past 2^31") {
  const Tensor x = arange(kColumns).expand({kRows, kRows, kColumns});
  CHECK(x.numel() == kRows * kCount);
  CHECK(ends_with(x[-1].t().select(1, -1), {kColumns - 2, kColumns - 1}));
  CHECK(ends_with(x[0].take(tensor({kCount - 3})), {kColumns - 3}));
}

TEST_CASE("bytes: elementwise ops, reductions, copies and indexing", "[.][huge]") {
  const Tensor x = marked(kByte), flat = x.view(-1), last = tensor({kCount - 1});
  CHECK(ends_with(x.mul(x).add_(1), {2, 26}));
  CHECK(ends_with(x.to(kBFloat16).square_(), {1, 25}));
  CHECK(ends_with(x.sum(), {kCount + 4}));
  CHECK(ends_with(x.sum(0), {kRows, kRows + 4}));
  CHECK(ends_with(x.amax(1), {1, 5}));
  CHECK(ends_with(x.argmax(), {kLast}));
  CHECK(ends_with(x.t().contiguous(), {1, 5}));
  CHECK(ends_with(cat({flat, x.new_full(1, 7)}), {5, 7}));
  CHECK(ends_with(flat.flip(0).slice(0, 0, 2), {5, 1}));
  CHECK(ends_with(x.triu(kColumns - kRows), {0, 5}));
  CHECK(ends_with(flat.gt(1).nonzero(), {kLast}));
  CHECK(ends_with(x.masked_select(x.gt(1)), {5}));
  CHECK(ends_with(x.take(last), {5}));
  CHECK(ends_with(x.index_select(0, arange(kRows)), {1, 5}));
  CHECK(ends_with(flat.index_fill(0, last, 9), {1, 9}));
}

TEST_CASE("floats: arithmetic, statistics, products, pools and random numbers", "[.][huge]") {
  empty_cache();
  const Tensor x = marked(kFloat), image = x.view({1, 1, kRows, kColumns});
  CHECK(ends_with(x.mul_(2).sub_(1), {1, 9}));
  CHECK(ends_with(x.norm().square().div(kCount), {1}, 1e-6));
  CHECK(ends_with(x.var().mul(kCount), {64}, 1e-6));
  CHECK(ends_with(x.mv(ones(kColumns)), {kColumns, kColumns + 8}));
  CHECK(ends_with(ones({2, kRows}).mm(x), {kRows, kRows + 8}));
  CHECK(ends_with(std::get<0>(x.topk(1)), {1, 9}));
  CHECK(ends_with(avg_pool1d(x, 16), {1, 1.5}));
  CHECK(ends_with(max_pool2d(image, {2, 8}), {1, 9}));
  CHECK(ends_with(conv2d(x.view({kRows, 1, 256, 256}), ones({1, 1, 4, 4}), {}, 4), {16, 24}));
  x.uniform_();
  CHECK(ends_with(x[-1].mean(), {0.5}, 0.01));
  CHECK_FALSE(x[-2].equal(x[0]));
}

TEST_CASE("floats: results of that size", "[.][huge]") {
  empty_cache();
  const Tensor row = ones(kColumns);
  row[-1] = 5;
  CHECK(ends_with(outer(ones(kRows), row), {1, 5}));
  CHECK(ends_with(ones({kRows, 1}).mm(row.unsqueeze(0)), {1, 5}));
  CHECK(ends_with(embedding(row.unsqueeze(0), zeros(kRows, kLong)), {1, 5}));
}
