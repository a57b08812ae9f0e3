#include <torch/torch.h>

#include "support/testing.h"

// Whether a short kernel is halved depends on a clock, and on whether a helper happens to be awake.
TEST_CASE("short products and activations have the same bits beside an idle helper") {
  torch::manual_seed(3);
  const torch::Tensor long_enough_to_wake = torch::randn({1 << 18});
  for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
    for (const int64_t rows : {17, 61, 130}) {
      const torch::Tensor x = torch::randn({rows, 67}, dtype), weight = torch::randn({83, 67}, dtype);
      const torch::Tensor bias = torch::randn({83}, dtype);
      const auto layer = [&] { return torch::linear(x, weight, bias).tanh().abs().pow(1.7); };
      const torch::Tensor alone = (testing::ThreadCount(1), layer());

      const testing::ThreadCount two(2);
      int differing = 0;
      for (int round = 0; round < 20; ++round) {
        long_enough_to_wake.exp();
        for (int repeat = 0; repeat < 10; ++repeat) differing += !torch::equal(layer(), alone);
      }
      CAPTURE(rows);
      CHECK(differing == 0);
    }
  }
}
