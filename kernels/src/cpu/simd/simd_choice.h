#pragma once

#include <hwy/targets.h>

#include <cstdint>

/// The form of an exported function for the chosen target.
#if HWY_TARGETS & (HWY_TARGETS - 1)
#define PULLBACK_FOR_TARGET(name) (*HWY_DISPATCH_TABLE(name)[::pullback::kernels::simd_choice.GetIndex()])
#else
#define PULLBACK_FOR_TARGET(name) HWY_STATIC_DISPATCH(name)
#endif

namespace pullback::kernels {

/// The kernels' SIMD target. Highway's own choice belongs to the whole process, and any program may change it.
extern hwy::ChosenTarget simd_choice;

/// Exported for the op table, which runs against the shared library. Chooses the best of `targets`; with none, the best
/// that the processor has and `PULLBACK_SIMD` allows.
[[gnu::visibility("default")]] void choose_simd_target(int64_t targets = 0);

}  // namespace pullback::kernels
