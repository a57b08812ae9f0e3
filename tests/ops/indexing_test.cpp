#include "pullback/ops/indexing.h"

#include <cmath>

#include "pullback/engine/autograd.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/losses.h"
#include "pullback/ops/random.h"
#include "pullback/train/optim/optim.h"
#include "support/results.h"

using namespace pullback;
using namespace pullback::indexing;
using namespace testing;

namespace {

Tensor counting(IntArrayRef sizes) { return arange(empty(sizes).numel(), kDouble).view(sizes).clone(); }
Tensor slope(const Tensor& y, const Tensor& x) { return autograd::grad({y.sum()}, {x}, {}, true, true)[0]; }

}  // namespace

TEST_CASE("index reads as NumPy's brackets do") {
  const Tensor x = counting({2, 3, 2}), ends = tensor({-1, 0}), keep = tensor({true, false, true});
  check_results({
      {x.index({1, Slice(None, None, 2), None}), {2, 1, 2}, {6, 7, 10, 11}},
      {x.index({"...", tensor(1)}), {2, 3}, {1, 3, 5, 7, 9, 11}},
      {x.index({Slice(), ends, 0}), {2, 2}, {4, 0, 10, 6}},
      {x.index({Slice(), ends, ends}), {2, 2}, {5, 0, 11, 6}},
      {x.index({ends, Slice(), ends.to(kInt)}), {2, 3}, {7, 9, 11, 0, 2, 4}},
      {x.index({ends.view({2, 1}), keep, 1}), {2, 2}, {7, 11, 1, 5}},
      {x.transpose(0, 2).index({x.gt(8)}), {3}, {9, 5, 11}},
      {x[0][0].index({true}), {1, 2}, {0, 1}},
      {x[0][0].index({false}), {0, 2}, {}},
      {x.index({empty(0, kLong)}), {0, 3, 2}, {}},
      {x.to(kSim).index({0, keep, ends}), {2}, {1, 4}},
  });
  CHECK((x.index({Slice()}).is_alias_of(x) && !x.index({Slice()}).is_same(x)));
  CHECK(zeros({2, 3, 4, 5}, MemoryFormat::ChannelsLast).index({ends}).is_contiguous(MemoryFormat::ChannelsLast));
}

TEST_CASE("the other reads give the right values") {
  const Tensor x = counting({2, 3});
  check_results({
      {x.index_select(1, tensor(2)), {2, 1}, {2, 5}},
      {x[1][1].index_select(0, tensor({0})), {}, {4}},
      {x[1][1].gather(0, tensor({0, 0})), {2}, {4, 4}},
      {x[1].gather(0, tensor(2)), {}, {5}},
      {x.gather(1, empty(0, kLong)), {0}, {}},
      {x.t().gather(0, tensor({{2, 0}})), {1, 2}, {2, 3}},
      {x.t().take(tensor({1, -2})), {2}, {3, 2}},
      {counting({9, 9}).t().take(tensor({10, 17})), {2}, {10, 73}},
      {x.take_along_dim(tensor({{-1}}), 1), {2, 1}, {2, 5}},
      {x[0].masked_select(tensor({{true}, {true}})), {6}, {0, 1, 2, 0, 1, 2}},
      {tensor({{0.f, NAN}, {-0.f, 0.f}, {2.f, 1.f}}).nonzero(), {3, 2}, {0, 1, 2, 0, 2, 1}},
      {tensor(3).nonzero(), {1, 0}, {}},
      {where(x.gt(3))[1], {2}, {1, 2}},
      {x.repeat_interleave(tensor({0, 2}), 0), {2, 3}, {3, 4, 5, 3, 4, 5}},
      {repeat_interleave(tensor({0, 2, 0, 0, 1, 0})), {3}, {1, 1, 4}},
      {one_hot(tensor({2, 0})), {2, 3}, {0, 0, 1, 1, 0, 0}},
      {one_hot(tensor(1), 2), {2}, {0, 1}},
  });
}

TEST_CASE("writes give the right values") {
  const Tensor x = counting({2, 3}), twice = tensor({1, 1}), v = constant({10, 20});
  check_results({
      {x.clone().index_put_({Slice(), tensor({true, false, true})}, -1), {2, 3}, {-1, 1, -1, -1, 4, -1}},
      {x.clone().index_put_({twice, twice}, v), {2, 3}, {0, 1, 2, 3, 20, 5}},
      {x.clone().t().index_put_({twice, twice}, v, true), {3, 2}, {0, 3, 1, 34, 2, 5}},
      {x.index_put({Slice(), 0}, v.view({1, 2}), true), {2, 3}, {10, 1, 2, 23, 4, 5}},
      {x[0].index_add(0, twice, v, 2), {3}, {0, 61, 2}},
      {x[0][1].index_add(0, tensor({0}), v[0]), {}, {11}},
      {x.index_fill(1, tensor({-1}), 9), {2, 3}, {0, 1, 9, 3, 4, 9}},
      {x[0][1].index_fill(0, tensor({0, -1}), 9), {}, {9}},
      {x[0][1].index_fill(0, empty(0, kLong), 9), {}, {1}},
      {x[1].scatter(0, twice, v, "multiply"), {3}, {3, 800, 5}},
      {x[1].scatter(0, tensor(0), v), {3}, {10, 4, 5}},
      {x.scatter(1, empty(0, kLong), v), {2, 3}, {0, 1, 2, 3, 4, 5}},
      {x[1].scatter_reduce(0, twice, v.neg(), "amax", false), {3}, {3, -10, 5}},
      {x[1].scatter_reduce(0, twice, constant({NAN, 1}), "amin"), {3}, {3, NAN, 5}},
      {arange(2, kInt).scatter_reduce(0, twice, tensor({-4, -2}, kInt), "mean"), {2}, {0, -2}},
      {zeros(2, kBool).index_add_(0, twice, ones(2, kBool)), {2}, {0, 1}},
      {zeros(1, kHalf).index_add_(0, zeros(4000, kLong), ones(4000, kHalf)), {1}, {4000}},
      {x.clone().t().masked_scatter_(x.t().gt(3), v), {3, 2}, {0, 3, 1, 10, 2, 20}},
      {x.put(tensor({-1, 0}), v), {2, 3}, {20, 1, 2, 3, 4, 10}},
  });
}

TEST_CASE("an operand that overlaps the destination is read first") {
  const Tensor x = tensor({1, 2, 0});
  CHECK(holds(x.scatter_(0, x, x), {0, 1, 2}));
}

TEST_CASE("an index in the user's buffer may be overwritten before backward") {
  int64_t buffer[] = {2, 2};
  const Tensor x = leaf({1, 2, 3}), y = x.index_select(0, from_blob(buffer, 2, kLong));
  buffer[0] = 1 << 30;
  CHECK(holds(slope(y, x), {0, 0, 2}));
}

TEST_CASE("large scatters add in order at any thread count") {
  const Tensor values = sample({700, 300}).to(kFloat), rows = randint(9, 700), expected = zeros({9, 300});
  for (int64_t i = 0; i < 700; ++i) expected[rows[i]].add_(values[i]);
  for (const int threads : {1, 3}) {
    const ThreadCount count(threads);
    CHECK(same_bits(zeros({9, 300}).index_add_(0, rows, values), expected));
    CHECK(same_bits(zeros({300, 9}).scatter_add_(1, rows.expand({300, 700}), values.t()).t(), expected));
  }
}

TEST_CASE("scattered products have two derivatives at zeros, and ties share") {
  const Tensor x = leaf({5, 0, 3, 0, 2, 0}), groups = tensor({0, 0, 0, 1, 1, 1});
  const Tensor first = slope(ones(2, kDouble).scatter_reduce(0, groups, x, "prod"), x);
  CHECK(holds(first, {0, 15, 0, 0, 0, 0}));
  CHECK(holds(slope(first, x), {3, 8, 5, 2, 0, 2}));
  CHECK(holds(slope(zeros(2, kDouble).scatter_reduce(0, groups, x, "amin", false), x), {0, 1, 0, 0.5, 0, 0.5}));
}

TEST_CASE("a third derivative of a scattered product is right, or with several zeros refused") {
  const auto third = [](const Values& factors) {
    const Tensor x = leaf(factors);
    return slope(slope(slope(ones(1, kDouble).scatter_reduce(0, tensor({0, 0, 0}), x, "prod"), x).square(), x), x);
  };
  const Tensor x = leaf({0, 2, 3});
  CHECK(close(third({0, 2, 3}), slope(slope(slope(x.prod(), x).square(), x), x)));
  CHECK_REFUSED(third({0, 0, 3}), AutogradError, "scatter_reduce", "third derivative");
}

TEST_CASE("an infinite source does not share its gradient with an excluded target") {
  const Tensor x = leaf({-INFINITY, -INFINITY, -INFINITY}), target = leaf({7, 7, -INFINITY});
  const Tensor groups = tensor({0, 1, 1});
  CHECK(holds(slope(target.scatter_reduce(0, groups, x, "amax", false), x), {1, 0.5, 0.5}));
  CHECK(holds(slope(target.scatter_reduce(0, groups, x, "amax", false), target), {0, 0, 1}));
  CHECK(holds(slope(target.index_reduce(0, groups, x.neg(), "amin", false), x), {-1, -0.5, -0.5}));
}

TEST_CASE("a number that is filled twice passes its gradient on once") {
  const Tensor x = leaf({1, 2});
  CHECK(holds(slope(x[0].index_fill(0, tensor({0, 0}), x[1]), x), {0, 1}));
}

TEST_CASE("embeddings follow their options") {
  const Tensor weight = counting({4, 2}).requires_grad_(), words = tensor({0, 1, 3, 2}), offsets = tensor({0, 2, 2});
  const auto bags = [&](int64_t mode) {
    return embedding_bag(weight, words, offsets, false, mode, false, {}, false, -1);
  };
  check_results({
      {slope(embedding(weight, tensor({1, 1, 2}), 2), weight), {4, 2}, {0, 0, 2, 2, 0, 0, 0, 0}},
      {slope(embedding(weight, tensor({1, 1, 2}), -1, true), weight), {4, 2}, {0, 0, 1, 1, 1, 1, 0, 0}},
      {embedding_renorm_(constant({3, 4, 3, 4, 0.3, 0.4}, {3, 2}), tensor({0, 0, 2}), 1, 2),
       {3, 2},
       {0.6, 0.8, 3, 4, 0.3, 0.4}},
      {std::get<0>(bags(0)), {3, 2}, {2, 4, 0, 0, 4, 5}},
      {std::get<0>(bags(1)), {3, 2}, {1, 2, 0, 0, 4, 5}},
      {std::get<0>(bags(2)), {3, 2}, {2, 3, 0, 0, 4, 5}},
      {std::get<1>(bags(2)), {4}, {0, 0, 2, 2}},
      {std::get<2>(bags(2)), {3}, {2, 0, 1}},
      {std::get<3>(bags(2)), {3, 2}, {1, 1, 0, 0, 2, 2}},
      {std::get<0>(embedding_bag(weight, words, tensor({0, 3}), false, 0, false, constant({1, 2, -1, 9}), true)),
       {1, 2},
       {-2, 0}},
  });
}

TEST_CASE("on sim, a bad index or label is thrown by the next wait, and until then nothing is updated") {
  const Tensor table = ones({3, 2}).to(kSim), bad = tensor({1, 3}).to(kSim), rows = ones({2, 2}).to(kSim);
  table.index_add_(0, bad, rows);
  CHECK_REFUSED(table.cpu(), IndexError, "index_add_", "indexing_test.cpp", "index 3");
  CHECK(holds(table, Values(6, 1)));

  optim::Adam optimizer({table.requires_grad_()});
  cross_entropy_loss(table.t(), bad).backward();
  optimizer.step();
  CHECK_REFUSED(table.cpu(), IndexError, "cross_entropy", "target 3");
  CHECK(holds(table, Values(6, 1)));
}

TEST_CASE("bad indices are refused before anything is written") {
  const Tensor x = counting({2, 3}), late = tensor({0, 77}), pair = ones({2, 3}, kDouble), many = zeros(300000, kLong);
  many[222222] = INT64_MIN;
  check_refusals({
      {CALL(x.index_put_({late}, pair)), "index 77"},
      {CALL(x.index_put_({Slice(), tensor({-4})}, 1)), "at least -3"},
      {CALL(x.index_add_(0, late, pair)), "index 77"},
      {CALL(x.index_copy_(0, tensor({0, -1}), pair)), "index -1"},
      {CALL(x.scatter_(1, late.view({1, 2}), 5)), "index 77"},
      {CALL(x.to(kSim).take(late.to(kSim)).cpu()), "index 77"},
      {CALL(x.take(many)), "-9223372036854775808"},
      {CALL(x.index({0, 0, 0})), "3 dimensions"},
      {CALL(x.index({Ellipsis, Ellipsis})), "ellipses"},
      {CALL(x.index({".."})), "only string"},
      {CALL(x.index({Tensor()})), "undefined"},
      {CALL(x.index({x})), "int64 or int32"},
      {CALL(x.index({late.to(kSim)})), "sim:0"},
      {CALL(x.index({ones(3, kBool)})), "sizes [2]"},
      {CALL(x.index_put_({tensor({0})}, pair)), "indexed shape [1, 3]"},
      {CALL(x.index_put_({tensor({0})}, ones(3))), "dtype"},
      {CALL(x.gather(1, zeros({3, 1}, kLong))), "larger"},
      {CALL(x.scatter_(0, zeros({2, 3}, kLong), pair.t())), "no smaller"},
      {CALL(x.scatter_reduce(0, zeros({1, 1}, kLong), pair, "median")), "median"},
      {CALL(x.masked_scatter_(x.ge(0), pair[0])), "6 elements"},
      {CALL(x[0][0].expand(2).index_fill_(0, tensor({0}), 1)), "share memory"},
      {CALL(x.repeat_interleave(tensor({1, -5}), 0)), "-5"},
      {CALL(one_hot(late, 3)), "label 77"},
      {CALL(embedding(x, late)), "index 77"},
      {CALL(embedding_bag(x, tensor({0, 1}), tensor({0, 2, 1}))), "must not fall"},
  });
  CHECK((close(x, counting({2, 3})) && x._version() == 0));
}

TEST_CASE("a long mask gives its positions in order at any thread count") {
  const ThreadCount threads(3);
  CHECK(same_bits(arange(300000).remainder(7).eq(3).nonzero().squeeze(1), arange(3, 300000, 7)));
}
