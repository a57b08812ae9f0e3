#include <cmath>
#include <vector>

#include "kernels/simd_targets.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

/// Contiguous, transposed, or with gaps.
Tensor laid_out(const Tensor& matrices, int layout) {
  if (layout == 1) return matrices.mT().contiguous().mT();
  return layout == 2 ? stack({matrices, matrices}, -1).select(-1, 0) : matrices;
}

}  // namespace

TEST_CASE("A 16-bit product is the float32 product, rounded once") {
  struct Shape {
    int64_t batch, m, k, n;
  };
  // Loops, dots, tiles, streams, pairs, several blocks of the result, a split sum, and empty ones.
  const Shape shapes[] = {{2, 2, 3, 2},      {1, 1, 4200, 1},   {1, 1, 133, 770}, {1, 801, 150, 3},
                          {3, 37, 70, 9},    {1, 400, 21, 270}, {1, 9, 300, 61},  {1, 3, 270, 1501},
                          {1, 50, 301, 133}, {1, 20, 9000, 18}, {2, 5, 0, 4},     {0, 3, 4, 5}};
  on_each_simd_target([&] {
    for (const ScalarType dtype : {kBFloat16, kHalf}) {
      for (const auto [batch, m, k, n] : shapes) {
        const Tensor left = sample({batch, m, k}, 1).to(dtype), right = sample({batch, k, n}, 2).to(dtype);
        const Tensor bias = sample({n}, 3).to(dtype), table = sample({m, n}, 4).to(dtype);
        for (int layout = 0; layout < 5; ++layout) {
          INFO(dtype << ' ' << m << ' ' << k << ' ' << n << " in layout " << layout);
          const auto results = [&](ScalarType as, int threads) {
            const ThreadCount count(threads);
            const Tensor a = laid_out(left.to(as), layout / 2), b = laid_out(right.to(as), layout % 3);
            return cat({baddbmm(bias.to(as), a, b).flatten(), addbmm(table.to(as), a, b, 0.5, -3).flatten()}).to(dtype);
          };
          CHECK(same_bits(results(dtype, 1 + layout), results(kFloat, 1)));
        }
      }
    }
  });
}

TEST_CASE("16-bit products keep infinities, NaN and denormals") {
  on_each_simd_target([] {
    for (const ScalarType dtype : {kBFloat16, kHalf}) {
      const Tensor odd = constant({INFINITY, NAN, dtype == kHalf ? 0x1p-24 : 0x1p-133, -2}).to(dtype);
      const Tensor a = zeros({4, 160}, dtype);
      a.select(1, 17).copy_(odd);
      for (const int64_t n : {1, 40}) {
        const Tensor product = a.mm(ones({n, 160}, dtype).t());
        CHECK(allclose(product.to(kDouble), odd.to(kDouble).unsqueeze(1).expand_as(product), 0, 0, true));
      }
    }
  });
}

TEST_CASE("Large bfloat16 products flush no denormal") {
  // A denormal factor, denormal products, and a denormal difference of normal products.
  const Tensor cancelling = tensor({1.0, -1 + 0x1p-8}).repeat({32}).unsqueeze(1).expand({64, 64});
  for (const auto& [a, b] : {std::pair(full({64, 64}, 0x1p-130), full({64, 64}, 0x1p40)),
                             std::pair(full({64, 64}, 0x1p-65), full({64, 64}, 0x1p-65)),
                             std::pair(full({64, 64}, 0x1p-60), cancelling * 0x1p-62)}) {
    const Tensor expected = a.to(kDouble).mm(b.to(kDouble)).to(kBFloat16);
    CHECK((same_bits(a.to(kBFloat16).mm(b.to(kBFloat16)), expected) && expected.ne(0).all().item<bool>()));
  }
}

TEST_CASE("A few rows have the bits that they have among many") {
  on_each_simd_target([] {
    for (const ScalarType dtype : {kFloat, kDouble}) {
      const Tensor a = sample({20, 531}, 1).to(dtype), b = sample({531, 2107}, 2).to(dtype);
      for (const Tensor& bias : {sample({2107}, 3).to(dtype), sample({1, 1}, 4).to(dtype)})
        for (const int64_t rows : {1, 3, 4})
          CHECK(same_bits(addmm(bias, a.slice(0, 0, rows), b, 0.3, -1.7),
                          addmm(bias, a, b, 0.3, -1.7).slice(0, 0, rows)));
    }
  });
}
