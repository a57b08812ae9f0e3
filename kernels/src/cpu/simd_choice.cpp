// PULLBACK_SIMD holds the kernels to a narrower instruction set than the processor's best, so that unlike machines
// compute the same bits.
#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "pullback/core/internal/log.h"

namespace pullback::kernels {
namespace {

[[maybe_unused]] const bool kHeld = [] {
  const char* setting = std::getenv("PULLBACK_SIMD");
  const std::string_view wanted = setting ? setting : "";
  if (wanted == "avx2")
    hwy::DisableTargets(HWY_AVX2 - 1);  // Better targets have lower bits.
  else if (wanted == "scalar")
    hwy::DisableTargets(~(HWY_SCALAR | HWY_EMU128));
  else if (!wanted.empty())
    logging::log(logging::Level::Warn, "PULLBACK_SIMD is \"{}\"; it takes avx2 or scalar.", setting);
  return !wanted.empty();
}();

}  // namespace
}  // namespace pullback::kernels
