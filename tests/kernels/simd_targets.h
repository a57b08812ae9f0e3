#pragma once

#include <hwy/targets.h>

#include "cpu/simd/simd_choice.h"
#include "pullback/core/function_ref.h"
#include "support/catch.h"

namespace testing {

/// Runs `check` once for each SIMD target that is both compiled and supported here.
inline void on_each_simd_target(pullback::FunctionRef<void()> check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO(hwy::TargetName(target));
    pullback::kernels::choose_simd_target(target);
    check();
  }
  pullback::kernels::choose_simd_target();
}

}  // namespace testing
