#pragma once

#include <type_traits>

#include "pullback/core/dtype.h"

#pragma GCC visibility push(default)
namespace pullback {

[[noreturn]] void throw_unsupported_dtype(ScalarType type);

/// Calls `visit.template operator()<T>()`, such as `[&]<class T> { ... }`, for whichever listed type is `type`.
template <class First, class... Rest, class Visitor>
decltype(auto) visit_among(ScalarType type, Visitor&& visit) {
  if (type == kDtypeOf<First>) return visit.template operator()<First>();
  if constexpr (sizeof...(Rest) > 0)
    return visit_among<Rest...>(type, visit);
  else
    throw_unsupported_dtype(type);
}

template <class Visitor>
decltype(auto) visit_real(ScalarType type, Visitor&& visit) {
  return visit_among<float, double>(type, visit);
}

template <class Visitor>
decltype(auto) visit_dtype(ScalarType type, Visitor&& visit) {
  return visit_among<float, double, int64_t, bool, uint8_t, int32_t, Half, BFloat16, int8_t, int16_t, uint16_t>(type,
                                                                                                                visit);
}

/// For kernels that only move elements: visits the unsigned type of the same width.
template <class Visitor>
decltype(auto) visit_width(ScalarType type, Visitor&& visit) {
  switch (elementSize(type)) {
    case 1:
      return visit.template operator()<uint8_t>();
    case 2:
      return visit.template operator()<uint16_t>();
    case 4:
      return visit.template operator()<uint32_t>();
    case 8:
      return visit.template operator()<uint64_t>();
    default:
      throw_unsupported_dtype(type);
  }
}

/// The 16-bit floats compute in float32.
constexpr ScalarType compute_dtype(ScalarType type) { return isReducedFloatingType(type) ? kFloat : type; }

}  // namespace pullback
#pragma GCC visibility pop
