#include "pullback/kernels/internal/non_finite.h"
#include "cpu/simd/simd_choice.h"

#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "pullback/engine/internal/op.h"
#include "support/testing.h"

using namespace pullback;

TEST_CASE("one bad element is found at any place, alignment, dtype and SIMD width") {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    pullback::kernels::choose_simd_target(target);
    for (const auto& [dtype, largest] :
         {std::pair(kDouble, std::numeric_limits<double>::max()), std::pair(kFloat, 3.4e38), std::pair(kHalf, 65504.0),
          std::pair(kBFloat16, 3.38e38)}) {
      const Tensor buffer = allocate(160, dtype, kCPU).fill_(-largest);
      int64_t wrong = 0;
      for (int64_t place = 0; place < 160; ++place) {
        buffer[place] = place % 3 ? NAN : place % 2 ? INFINITY : -INFINITY;
        for (int64_t start = 0; start < 4; ++start)
          wrong += kernels::all_finite(raw(buffer.slice(0, start, 157))) != (place < start || place >= 157);
        wrong += kernels::all_finite(raw(buffer.slice(0, 0, 160, 2))) != (place % 2 == 1);
        buffer[place] = largest;
      }
      CHECK(wrong == 0);
    }
  }
  pullback::kernels::choose_simd_target();
}

TEST_CASE("a census counts in row-major order, on several threads' worth of elements") {
  const testing::ThreadCount threads(4);
  const Tensor table = allocate_zeros({600, 500}, kFloat, kCPU);
  CHECK(kernels::all_finite(raw(table)));
  table[599][1] = NAN;
  table[2][400] = NAN;
  table[7][3] = -INFINITY;
  const kernels::Census census = kernels::take_census(raw(table.t()));
  CHECK((census.nans.count == 2 && census.nans.first == 1 * 600 + 599));
  CHECK((census.infinities.count == 1 && census.infinities.first == 3 * 600 + 7));
  CHECK(kernels::take_census(raw(table[7][3].expand({5}))).infinities.count == 5);
}
