#include "cpu/simd/simd_choice.h"

#include <cstdlib>
#include <string>

#include "pullback/ops/products.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

// tests.cmake runs this again with each setting.
TEST_CASE("PULLBACK_SIMD holds, whatever the program asks of Highway") {
  const char* setting = std::getenv("PULLBACK_SIMD");
  const std::string wanted = setting ? setting : "";
  const Tensor x = sample({33, 301}).to(kFloat);
  const auto compute = [&] { return x.mm(x.t()).softmax(1).sum(1).add(x.mv(x[0])); };
  const Tensor first = compute();
  const int64_t supported = hwy::SupportedTargets();
  hwy::DisableTargets(supported & -supported);
  CHECK(same_bits(compute(), first));
  hwy::DisableTargets(0);

  kernels::choose_simd_target(wanted == "scalar" ? HWY_SCALAR
                              : wanted == "avx2" ? supported & ~(HWY_AVX2 - 1)
                                                 : supported);
  CHECK(same_bits(compute(), first));
  kernels::choose_simd_target();
}
