#pragma once

#include <cstdint>

#include "cpu/gemm/gemm_plan.h"
#include "pullback/core/function_ref.h"

namespace pullback::kernels::gemm {

/// An estimate of the time that `try_skipping_zeros` takes, as a share of the tiles'. It is 1 if that would not pay.
template <class T>
double share_left_by_zeros(const Product<T>& product);

/// Runs a product whose `a` is about half zeros, as after a ReLU or dropout, without their multiply-adds. Returns
/// false, having done nothing, if that would not pay.
///
/// The bits are those of the tiles, summing `depth` terms at a time. A part whose bits might differ goes to `by_tiles`.
/// The rows of `c` are contiguous, and the addend's column stride is 0 or 1.
template <class T>
bool try_skipping_zeros(const Product<T>& product, int64_t depth, FunctionRef<void(const Product<T>&)> by_tiles);

}  // namespace pullback::kernels::gemm
