#include "pullback/kernels/internal/max_pool.h"

#include "pullback/engine/internal/op.h"
#include "support/testing.h"

using namespace pullback;

TEST_CASE("winners that a failed pool never wrote lead to no write outside the plane") {
  kernels::Windows windows;
  windows.axes[2] = {.input = 4, .output = 3, .kernel = 2, .stride = 2, .padding = 1};
  const ScalarType dtype = GENERATE(kByte, kLong);
  const Tensor pooled = allocate(3, kFloat, kCPU).fill_(1);
  for (const int64_t winner : {0, 4, 9, 190}) {
    const Tensor buffer = allocate(256, kFloat, kCPU).fill_(7), winners = allocate(3, dtype, kCPU).fill_(winner);
    kernels::scatter_to_winners(raw(buffer.slice(0, 8, 12)), raw(pooled), raw(winners), windows);
    CHECK(buffer.eq(7).sum().item<int64_t>() == 252);
  }
}
