// Loops that work in batches or vectors, at lengths that give them both whole ones and a tail.
#include <torch/torch.h>

#include <cmath>

#include "support/testing.h"

using namespace testing;

TEST_CASE("floats become int64 whether or not they fit in int32") {
  for (const double large : {0x1p31, -0x1p31, -0x1p40, 0x1p31 - 128})
    for (const size_t place : {0, 21, 98}) {
      Values values(100), expected(100);
      for (size_t i = 0; i < values.size(); ++i) values[i] = i == place ? large : 0.75 * i - 40;
      for (size_t i = 0; i < values.size(); ++i) expected[i] = std::trunc(values[i]);
      CHECK(holds(constant(values).to(torch::kFloat).to(torch::kLong), expected, 0));
    }
}

TEST_CASE("scattered writes to repeated positions keep their order") {
  const Tensor values = torch::arange(21, torch::kDouble), index = torch::arange(21) % 3;
  CHECK(holds(values.new_zeros(3).scatter(0, index, values), {18, 19, 20}));
  CHECK(holds(values.new_zeros(3).scatter_add(0, index, values), {63, 70, 77}));
}

TEST_CASE("flip reverses elements of every width") {
  for (const auto dtype : {torch::kByte, torch::kHalf, torch::kFloat, torch::kLong})
    CHECK(torch::equal(torch::arange(77).to(dtype).flip(0), torch::arange(76, -1, -1).to(dtype)));
}

TEST_CASE("a dot product's gradient is the other vector, scaled") {
  const Tensor a = sample({201}).requires_grad_(), b = sample({201}, 2);
  (torch::dot(a, b) * 3).backward();
  CHECK(same_bits(a.grad(), b * 3));
}

TEST_CASE("logical_not sees every bit of an int64") {
  CHECK(holds(torch::logical_not(constant({0, 256, 0x1p40, -1}).to(torch::kLong).repeat(40)).view({40, 4}).sum(0),
              {40, 0, 0, 0}));
}

TEST_CASE("flip takes a short last dimension in any layout") {
  const Tensor x = sample({2, 700, 3}), back = torch::arange(699, -1, -1), colours = torch::tensor({2, 1, 0});
  for (const Tensor& image : {x, x.permute({2, 0, 1}).contiguous().permute({1, 2, 0}), x.to(torch::kHalf)}) {
    CHECK(torch::equal(image.flip(2), image.index_select(2, colours)));
    CHECK(torch::equal(image.flip(1), image.index_select(1, back)));
    CHECK(torch::equal(image.flip({1, 2}), image.index_select(1, back).index_select(2, colours)));
  }
}

TEST_CASE("the first extreme of a long row is found wherever it stands, and so is the first NaN") {
  constexpr int64_t kLength = 4300;
  for (const auto dtype : {torch::kFloat, torch::kDouble}) {
    for (const int64_t place : {0, 63, 64, 1000, 4095, 4096, 4287, 4288, 4299}) {
      for (const double extreme : {7.0, double{INFINITY}, double{NAN}}) {
        const Tensor x = sample({2, kLength}).to(dtype);
        x[1].slice(0, place, kLength, 101).fill_(extreme);
        if (std::isnan(extreme) && place > 0) x[1][0].fill_(INFINITY);
        CHECK(x.argmax(1)[1].item<int64_t>() == place);
        CHECK(std::get<1>(x.neg().min(1))[1].item<int64_t>() == place);
      }
    }
    CHECK(torch::full({kLength}, -INFINITY, dtype).argmax().item<int64_t>() == 0);
  }
}

TEST_CASE("a broadcast over many small planes is right wherever threads cut it") {
  const Tensor a = sample({23, 1, 19, 1}), b = sample({1, 17, 1, 21}, 1);
  const Tensor expected = a.expand({23, 17, 19, 21}).flatten() * b.expand({23, 17, 19, 21}).flatten();
  const Values left = values_of(a), right = values_of(b), products = values_of(expected);
  for (size_t i = 0; i < products.size(); i += 97)
    REQUIRE(products[i] == left[i / 21 / 19 / 17 * 19 + i / 21 % 19] * right[i / 21 / 19 % 17 * 21 + i % 21]);
  for (const int count : {1, 3}) {
    const ThreadCount threads(count);
    CHECK(same_bits((a * b).flatten(), expected));
  }
}

TEST_CASE("empty bags are zero, however many follow one another") {
  const Tensor weight = torch::ones({5, 40}), words = torch::arange(5);
  const Tensor offsets = torch::cat({torch::zeros(20, torch::kLong), torch::full(30, 2), torch::full(20, 5)});
  torch::full({70, 40}, NAN);  // Leaves its memory for the result.
  Values totals(70);
  totals[19] = 80, totals[49] = 120;
  CHECK(holds(std::get<0>(torch::embedding_bag(weight, words, offsets)).sum(1), totals, 0));
}

TEST_CASE("log_sigmoid has the same bits whether or not it keeps its exponential") {
  const Tensor x = sample({203}, 0, -120, 120).to(torch::kFloat).requires_grad_(), y = torch::log_sigmoid(x);
  CHECK(same_bits(y, torch::log_sigmoid(x.detach())));
  const auto slope = [&](bool create_graph) {
    return torch::autograd::grad({y.sum()}, {x}, {}, true, create_graph)[0];
  };
  CHECK(same_bits(slope(false), slope(true)));
}

TEST_CASE("a dot product and a row's sum count each element once, at any length") {
  for (const int64_t length : {31, 32, 33, 71, 200, 4097, 300'001}) {
    const torch::Tensor a = torch::arange(length).remainder(7) - 3, b = torch::arange(length).remainder(5) - 1;
    CAPTURE(length);
    for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
      CHECK(a.to(dtype).dot(b.to(dtype)).item<double>() == (a * b).sum().item<double>());
      CHECK(b.to(dtype).sum().item<double>() == b.sum().item<double>());
    }
  }
}

TEST_CASE("wide bags of any length, and their gradients, match products with their counts") {
  const torch::Tensor offsets = torch::tensor({0, 0, 1, 4, 4, 45, 70, 100}),
                      lengths = torch::tensor({0, 1, 3, 0, 41, 25, 30, 0});
  const torch::Tensor rows = torch::arange(100).square().remainder(23), scales = torch::arange(100.0).remainder(3) + 1;
  const torch::Tensor bags = torch::one_hot(torch::repeat_interleave(lengths), 8).to(torch::kFloat);
  const torch::Tensor counts = (bags.t() * scales).mm(torch::one_hot(rows, 23).to(torch::kFloat));
  for (const int64_t width : {5, 64, 77, 300}) {
    const torch::Tensor table = torch::randint(-9, 9, {23, width}, torch::kFloat).requires_grad_();
    const torch::Tensor seed = torch::randint(-9, 9, {8, width}, torch::kFloat);
    const auto results = torch::embedding_bag(table, rows, offsets, false, 0, false, scales);
    CAPTURE(width);
    CHECK(torch::equal(std::get<0>(results), counts.mm(table)));
    CHECK(torch::equal(std::get<2>(results), lengths));
    CHECK(torch::equal(torch::autograd::grad({std::get<0>(results)}, {table}, {seed})[0], counts.t().mm(seed)));
  }
}
