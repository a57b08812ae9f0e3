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
