#pragma once

#include <cstdint>
#include <vector>

#include "pullback/core/internal/visit_dtype.h"

/// The libraries' stand-ins compute in float64, whatever the operands' type.
namespace harness {

using pullback::ScalarType;

template <class Visitor>
auto visit_floating(ScalarType dtype, Visitor visit) {
  return pullback::visit_among<float, double, pullback::Half, pullback::BFloat16>(dtype, visit);
}

inline double load(const void* data, ScalarType dtype, int64_t index) {
  return visit_floating(dtype, [&]<class T> { return static_cast<double>(static_cast<const T*>(data)[index]); });
}

/// A call's `alpha` and `beta`, which are on the host and are read at once: doubles for float64, and otherwise floats.
struct Blend {
  Blend() = default;
  Blend(const void* alpha, const void* beta, ScalarType dtype)
      : alpha(load(alpha, dtype == pullback::kDouble ? dtype : pullback::kFloat, 0)),
        beta(load(beta, dtype == pullback::kDouble ? dtype : pullback::kFloat, 0)) {}

  /// If `beta` is zero, the old element is not read.
  void store(void* data, ScalarType dtype, int64_t index, double value) const {
    value = alpha * value + (beta == 0 ? 0 : beta * load(data, dtype, index));
    visit_floating(dtype, [&]<class T> { static_cast<T*>(data)[index] = static_cast<T>(value); });
  }

  double alpha = 1, beta = 0;
};

/// What a tensor core makes of a float32 operand: it keeps 10 bits of the fraction.
inline double as_tf32(double value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1fffu);
}

inline bool is_aligned(const void* data, size_t bytes) { return reinterpret_cast<uintptr_t>(data) % bytes == 0; }

}  // namespace harness
