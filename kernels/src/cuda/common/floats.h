#pragma once

// Floating elements whose width is known at compile time, so that their loads take no branch and can overlap. The two
// 16-bit dtypes share their kernels.

#include <cstdint>
#include <type_traits>

#include "cuda/common/elements.h"
#include "pullback/core/internal/visit_dtype.h"

namespace pullback::kernels::gpu {

/// The type in which a kernel computes on elements that are stored as float, double or uint16_t.
template <class Stored>
using Real = std::conditional_t<std::is_same_v<Stored, uint16_t>, float, Stored>;

template <class Stored>
struct Floats {
  static constexpr bool kIsNarrow = std::is_same_v<Stored, uint16_t>;

  __host__ __device__ Floats(Stored* data, ScalarType dtype) : data(data), dtype(dtype) {}
  Floats(const View& view) : data(view.as<Stored>()), dtype(view ? view.dtype() : ScalarType::Undefined) {}

  __device__ Real<Stored> widen(Stored stored) const {
    if constexpr (kIsNarrow)
      return widened(stored, dtype);
    else
      return stored;
  }
  __device__ Stored narrow(Real<Stored> value) const {
    if constexpr (kIsNarrow)
      return narrowed(value, dtype);
    else
      return value;
  }

  __device__ Real<Stored> operator[](int64_t i) const { return widen(data[i]); }
  __device__ void set(int64_t i, Real<Stored> value) const { data[i] = narrow(value); }

  Stored* data;
  ScalarType dtype;
};

/// Calls `visit.template operator()<Stored>()` for a floating dtype.
template <class Visitor>
void visit_stored(ScalarType dtype, Visitor visit) {
  if (isReducedFloatingType(dtype)) return visit.template operator()<uint16_t>();
  visit_real(dtype, visit);
}

}  // namespace pullback::kernels::gpu
