#pragma once

#include <cstdint>

#include "cpu/gemm/gemm_plan.h"

namespace pullback::kernels::gemm {

inline constexpr int64_t kMaxStreamedRows = 4;

/// A product of a few rows, which reads `b` once and along its rows, where a tile would walk down its columns. The bits
/// are those of the tiles, summing `depth` terms at a time. The rows of `b` and `c` are contiguous and at least a
/// vector long, and the addend's column stride is 0 or 1.
template <class T, class Factor>
void by_streams(const Product<T, Factor>& product, int64_t depth);

}  // namespace pullback::kernels::gemm
