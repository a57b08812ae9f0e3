#pragma once

#include <cstdint>

#include "pullback/core/array_ref.h"

namespace pullback::kernels {

/// One dimension of a copy, with its stride on each side. Strides may be negative.
struct CopyAxis {
  int64_t size;
  int64_t to;
  int64_t from;
};

inline constexpr size_t kMaxCopyAxes = 6;

/// Rearranges a block of floats or doubles on this thread. It uses vectors where each side is contiguous along some
/// axis, the same one or not. Floats may come from `Half` or `BFloat16`.
template <class T, class From = T>
void copy_block(T* to, const From* from, ArrayRef<CopyAxis> axes);

}  // namespace pullback::kernels
