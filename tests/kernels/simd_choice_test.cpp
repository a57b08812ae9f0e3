#include <hwy/targets.h>

#include <cstdlib>
#include <string>

#include "pullback/engine/parallel.h"
#include "support/catch.h"

// tests.cmake runs this again with each setting.
TEST_CASE("PULLBACK_SIMD leaves no wider target than it names") {
  REQUIRE(pullback::get_num_threads() > 0);  // The library must be linked, since it reads the setting as it loads.
  const char* setting = std::getenv("PULLBACK_SIMD");
  const std::string wanted = setting ? setting : "";
  const int64_t supported = hwy::SupportedTargets(), plain = HWY_SCALAR | HWY_EMU128;
  CHECK((supported & plain) != 0);
  if (wanted == "avx2") CHECK((supported & HWY_AVX3) == 0);
  if (wanted == "scalar") CHECK((supported & ~plain) == 0);
}
