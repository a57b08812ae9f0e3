#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "pullback/core/internal/visit_dtype.h"

namespace pullback::kernels {

/// One element in another dtype.
template <class To, class From>
[[gnu::always_inline]] inline To converted(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> && !std::is_integral_v<From>) {
    // What int64 cannot hold becomes its lowest value, on every processor.
    const auto real = +value;
    return static_cast<To>(std::abs(real) < 0x1p63f ? static_cast<int64_t>(real) : std::numeric_limits<int64_t>::min());
  } else if constexpr (isReducedFloatingType(kDtypeOf<To>)) {
    return To(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace pullback::kernels
