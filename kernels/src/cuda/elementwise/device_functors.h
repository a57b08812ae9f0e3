#pragma once

// The functors that the CPU uses too, for `Single` values on the device.

#include <cuda_runtime.h>

#include <numbers>

#include "functors/define_functor.h"
#include "functors/single.h"
#include "pullback/kernels/internal/functors.h"

#define PULLBACK_SIMD __host__ __device__ __forceinline__

namespace pullback::kernels::gpu::functor {

template <class V>
constexpr bool kIsInteger = V::kIsInteger;

#include "pullback/kernels/internal/functors/activation.inc"
#include "pullback/kernels/internal/functors/arithmetic.inc"
#include "pullback/kernels/internal/functors/comparison.inc"
#include "pullback/kernels/internal/functors/elementary.inc"
#include "pullback/kernels/internal/functors/special.inc"
PULLBACK_FUNCTOR(Unchanged, V x) { return x; }

}  // namespace pullback::kernels::gpu::functor
