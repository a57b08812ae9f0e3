#include "cpu/simd/simd_choice.h"

#include <cstdlib>
#include <string_view>

#include "pullback/core/internal/log.h"

namespace pullback::kernels {
namespace {

// PULLBACK_SIMD holds the kernels to a narrower instruction set than the processor's best, so that unlike machines
// compute the same bits.
int64_t allowed_targets() {
  const char* setting = std::getenv("PULLBACK_SIMD");
  const std::string_view wanted = setting ? setting : "";
  if (wanted == "avx2") return ~(HWY_AVX2 - 1);  // Better targets have lower bits.
  if (wanted == "scalar") return HWY_SCALAR | HWY_EMU128;
  if (!wanted.empty()) logging::log(logging::Level::Warn, "PULLBACK_SIMD is \"{}\"; it takes avx2 or scalar.", setting);
  return ~int64_t{0};
}

}  // namespace

hwy::ChosenTarget simd_choice;

void choose_simd_target(int64_t targets) {
  simd_choice.Update(targets ? targets : hwy::SupportedTargets() & allowed_targets());
}

[[maybe_unused]] static const bool kIsChosen = (choose_simd_target(), true);

}  // namespace pullback::kernels
