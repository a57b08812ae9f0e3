// Calls of the engine that no larger test happens to make.
#include <torch/torch.h>

#include "support/testing.h"

using namespace testing;

TEST_CASE("a generator's clone goes its own way from the same place, and a fresh seed can be replayed") {
  torch::Generator original(3);
  torch::rand({2}, original);
  const torch::Generator clone = original.clone();
  const Tensor next = torch::rand({4}, original);
  CHECK(same_bits(next, torch::rand({4}, clone)));
  const uint64_t seed = original.seed();
  CHECK(same_bits(torch::rand({4}, original), torch::rand({4}, torch::Generator(seed))));
}

TEST_CASE("saved data comes back as its own kind, and as no other") {
  using torch::IValue;
  CHECK(IValue(2.5).toScalar().toDouble() == 2.5);
  CHECK(holds(IValue(constant({1, 2})).toTensor(), {1, 2}));
  CHECK(IValue(torch::kHalf).toScalarType() == torch::kHalf);
  CHECK(IValue(torch::Device("sim:1")).toDevice() == torch::Device("sim:1"));
  CHECK(IValue(std::vector<int64_t>{3, 4}).toIntVector() == std::vector<int64_t>{3, 4});
  CHECK_REFUSED(IValue(torch::kHalf).toDevice(), TypeError, "a dtype", "a device");
}

TEST_CASE("set_ shares another tensor's memory, and resize_as_ takes its shape") {
  const Tensor target = constant({1}), source = constant({2, 3});
  target.set_(source);
  source.mul_(2);
  CHECK(holds(target, {4, 6}));
  CHECK_REFUSED(target.set_(source.to(torch::kFloat)), TypeError, "set_", "float32");
  CHECK_REFUSED(leaf({1}).set_(source), AutogradError, "set_", "requires grad");
  CHECK(target.resize_as_(sample({3, 2})).sizes() == std::vector<int64_t>{3, 2});
}

TEST_CASE("a gradient accumulates in order when each backward runs on another stream") {
  const torch::Device device("sim:0");
  torch::sim::set_delays(200, 1);
  const Tensor x = torch::ones({3}, device).requires_grad_();
  torch::synchronize(device);
  for (int pass = 0; pass < 8; ++pass) {
    const torch::StreamGuard guard(torch::stream_from_pool(device));
    (x * 2).sum().backward();
  }
  torch::synchronize(device);
  torch::sim::set_delays(0);
  CHECK(holds(x.grad(), {16, 16, 16}));
}
