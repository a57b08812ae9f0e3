#include "pullback/ops/shapes.h"

#include <cmath>

#include "pullback/engine/autograd.h"
#include "pullback/ops/factories.h"
#include "support/results.h"

using namespace pullback;
using namespace testing;

namespace {

Tensor counting(IntArrayRef sizes) { return arange(empty(sizes).numel(), kDouble).view(sizes); }

// Whether the elements of `x`, which are their own offsets, are evenly spaced along every dimension.
bool is_strided(const Tensor& x) {
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    const Values steps = values_of(x.slice(dim, 1).sub(x.slice(dim, 0, -1)));
    if (!close(steps, Values(steps.size(), steps.empty() ? 0 : steps[0]))) return false;
  }
  return true;
}

}  // namespace

TEST_CASE("reshape is a view exactly where some strides would do") {
  const Tensor base = counting({4, 6, 4});
  const Tensor inputs[] = {base.slice(0, 0, 1),
                           base.select(2, 1),
                           base.select(0, 1).t(),
                           base.select(1, 0).slice(1, 0, 3).unsqueeze(1).expand({4, 2, 3}),
                           base.slice(1, 0, 6, 2).slice(2, 0, 2),
                           base.slice(1, 0, 3).slice(0, 0, 2),
                           base[0][0][0].expand({2, 12})};
  const std::vector<int64_t> shapes[] = {{24}, {2, 12}, {4, 6}, {6, 1, 4}, {2, 2, 6}, {4, 3, 2}, {1, 12, 2, 1}, {3, 8}};
  for (const Tensor& input : inputs)
    for (const auto& shape : shapes) {
      const Tensor result = input.reshape(shape), expected = constant(values_of(input), shape);
      CHECK((close(result, expected) && result.is_alias_of(base) == is_strided(expected)));
    }
}

TEST_CASE("views show the right elements") {
  const Tensor x = counting({2, 3});
  check_results({
      {x.slice(1, -100, 100, 2), {2, 2}, {0, 2, 3, 5}},
      {x.slice(1, 1, 3, INT64_MAX), {2, 1}, {1, 4}},
      {x.slice(1, 2, 1), {2, 0}, {}},
      {x.narrow(-1, -2, 1), {2, 1}, {1, 4}},
      {x[tensor(-1)], {3}, {3, 4, 5}},
      {x.diagonal(1), {2}, {1, 5}},
      {x.diagonal(INT64_MIN), {0}, {}},
      {x.unfold(1, 2, 1), {2, 2, 2}, {0, 1, 1, 2, 3, 4, 4, 5}},
      {x[1][1].unfold(0, 1, 1), {1}, {4}},
      {x[1].as_strided({2, 2}, {0, 2}), {2, 2}, {3, 5, 3, 5}},
      {counting({2, 1, 2}).movedim({0, 1}, {-1, 0}), {1, 2, 2}, {0, 2, 1, 3}},
      {x.numpy_T(), {3, 2}, {0, 3, 1, 4, 2, 5}},
      {atleast_3d(x[0]), {1, 3, 1}, {0, 1, 2}},
      {meshgrid({x[0], x[1].slice(0, 1)}, "xy")[1], {2, 3}, {4, 4, 4, 5, 5, 5}},
      {tensor({1.f}).view(kInt), {1}, {0x3f800000}},
      {tensor({1, 0, 2, 0}, kByte).view(kShort), {2}, {1, 2}},
      {x.clone().t_().unsqueeze_(0).squeeze_(), {3, 2}, {0, 3, 1, 4, 2, 5}},
  });
}

TEST_CASE("splits have the right lengths") {
  const std::pair<std::vector<Tensor>, std::vector<int64_t>> cases[] = {{counting(7).split(3), {3, 3, 1}},
                                                                        {counting(0).split(0), {0}},
                                                                        {counting(3).split(INT64_MAX), {3}},
                                                                        {counting(6).chunk(4), {2, 2, 2}},
                                                                        {counting(0).chunk(2), {0, 0}},
                                                                        {counting(6).tensor_split(4), {2, 2, 1, 1}},
                                                                        {counting(6).tensor_split({4, 2}), {4, 0, 4}},
                                                                        {counting({2, 4}).hsplit(2), {4, 4}},
                                                                        {counting({0, 2}).unbind(), {}}};
  for (const auto& [pieces, expected] : cases) {
    std::vector<int64_t> lengths;
    for (const Tensor& piece : pieces) lengths.push_back(piece.numel());
    CHECK(lengths == expected);
  }
}

TEST_CASE("joins and rearrangements give the right values") {
  const Tensor x = counting({2, 3}), v = constant({7, 8});
  check_results({
      {cat({x, v.view({2, 1})}, -1), {2, 4}, {0, 1, 2, 7, 3, 4, 5, 8}},
      {cat({arange(1), tensor({0.5})}), {2}, {0, 0.5}},
      {stack({v, x.t()[0]}, 1), {2, 2}, {7, 0, 8, 3}},
      {block_diag({v, v[0]}), {2, 3}, {7, 8, 0, 0, 0, 7}},
      {cartesian_prod({v, v}), {4, 2}, {7, 7, 7, 8, 8, 7, 8, 8}},
      {v.repeat({2, 2}), {2, 4}, {7, 8, 7, 8, 7, 8, 7, 8}},
      {x.repeat({0, 1}), {0, 3}, {}},
      {x.t().flip({0, 1}), {3, 2}, {5, 2, 4, 1, 3, 0}},
      {x.roll(1), {2, 3}, {5, 0, 1, 2, 3, 4}},
      {x.roll(INT64_MIN, 1), {2, 3}, {2, 0, 1, 5, 3, 4}},
      {x.rot90(), {3, 2}, {2, 5, 1, 4, 0, 3}},
      {x.rot90(-1), {3, 2}, {3, 0, 4, 1, 5, 2}},
      {x.t().tril(), {3, 2}, {0, 0, 1, 4, 2, 5}},
      {x.triu(INT64_MAX), {2, 3}, {0, 0, 0, 0, 0, 0}},
      {full({2, 2}, NAN).triu_(1), {2, 2}, {0, NAN, 0, 0}},
      {v.diag(-1), {3, 3}, {0, 0, 0, 7, 0, 0, 0, 8, 0}},
      {x.select_scatter(v, 1, 1), {2, 3}, {0, 7, 2, 3, 8, 5}},
      {zeros({5, 2}).fill_diagonal_(1, true), {5, 2}, {1, 0, 0, 1, 0, 0, 1, 0, 0, 1}},
  });
}

TEST_CASE("flip reverses long rows of every width") {
  for (const ScalarType dtype : {kByte, kHalf, kFloat, kLong})
    CHECK(close(arange(101, dtype).flip(0), arange(100, -1, -1)));
}

TEST_CASE("cat grows a result from nothing") {
  const Tensor row = leaf({1, 2}, {1, 2});
  for (Tensor all : {Tensor(), empty(0, kDouble)}) {
    for (int i = 0; i < 2; ++i) all = cat({all, row}, 1);
    check_results({{all, {1, 4}, {1, 2, 1, 2}}, {autograd::grad({all.sum()}, {row})[0], {1, 2}, {2, 2}}});
  }
}

TEST_CASE("copies keep channels last") {
  const Tensor image = zeros({2, 3, 4, 5}, MemoryFormat::ChannelsLast);
  for (const Tensor& copy : {cat({image, image}, 1), image.roll(1, 2), image.flip(3), stack({image, image})[1]})
    CHECK(copy.is_contiguous(MemoryFormat::ChannelsLast));
  CHECK(cat({image, image.contiguous()}).is_contiguous());
}

TEST_CASE("shape ops refuse bad arguments") {
  const Tensor x = counting({4, 6});
  check_refusals({
      {CALL(x.view({5, -1})), "24 elements"},
      {CALL(x.view({-1, -1})), "only one"},
      {CALL(counting({0, 2}).view({0, -1})), "beside a 0"},
      {CALL(x.t().view(24)), "Use reshape"},
      {CALL(x.t().view(kFloat)), "stride 1"},
      {CALL(x.flatten(1, 0)), "Swap"},
      {CALL(x.permute({1, -1})), "twice"},
      {CALL(x.expand({8, 6})), "dimension 0 has 4"},
      {CALL(x.expand({-1, 4, 6})), "negative"},
      {CALL(x[4]), "index 4"},
      {CALL(x[0.5]), "0.5"},
      {CALL(x[0][0][0]), "item<T>"},
      {CALL(x.slice(0, 3, 0, -1)), "flip"},
      {CALL(x.narrow(1, 3, INT64_MAX)), "do not fit"},
      {CALL(x.diagonal(0, 1, -1)), "different"},
      {CALL(x.unfold(1, 7, 1)), "window of 7"},
      {CALL(x.as_strided({25}, {1})), "25"},
      {CALL(x.split({1, 2})), "add up to 3"},
      {CALL(x.chunk(0)), "positive"},
      {CALL(x.tensor_split(INT64_MAX)), "limit"},
      {CALL(x.vsplit(3)), "do not divide"},
      {CALL(cat({x, x.t()})), "tensor 1"},
      {CALL(cat({x[0][0]})), "Use stack"},
      {CALL(cat({Tensor()})), "undefined"},
      {CALL(stack({})), "no tensor"},
      {CALL(x.repeat({INT64_MAX, 1})), "overflows"},
      {CALL(x[0].diag(INT64_MIN)), "overflows"},
      {CALL(x.slice_scatter(x, 0, 1)), "[3, 6]"},
      {CALL(leaf({1, 2}).mul(2).chunk(2)[0].add_(1)), "add_"},
  });
}

TEST_CASE("combinations come in lexicographic order") {
  const Tensor x = constant({1, 2, 3, 4});
  check_results({{combinations(x, 3), {4, 3}, {1, 2, 3, 1, 2, 4, 1, 3, 4, 2, 3, 4}},
                 {combinations(x.slice(0, 2), 3, true), {4, 3}, {3, 3, 3, 3, 3, 4, 3, 4, 4, 4, 4, 4}},
                 {combinations(x, 5), {0, 5}, {}},
                 {combinations(x, 0), {0}, {}},
                 {combinations(x.slice(0, 4), 2, true), {0, 2}, {}}});
  check_refusals({{CALL(combinations(x, -1)), "-1"},
                  {CALL(combinations(x.view({2, 2}))), "vector"},
                  {CALL(combinations(x.repeat(100), 50)), "2^59"}});
}

TEST_CASE("tensor_split takes its sections or positions from a tensor") {
  const Tensor x = constant({1, 2, 3, 4, 5}), positions = constant({1, 4}).to(kLong);
  check_results({{x.tensor_split(positions)[1], {3}, {2, 3, 4}}, {tensor_split(x, positions[1])[0], {2}, {1, 2}}});
  check_refusals({{CALL(tensor_split(x, x)), "int64"}, {CALL(tensor_split(x, positions.view({1, 2}))), "vector"}});
}
