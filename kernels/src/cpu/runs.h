#pragma once

#include <cstdint>
#include <cstring>

#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// The first element of each lane along `dim`.
inline View lanes_of(const View& view, int64_t dim) {
  Dims sizes(view.sizes());
  sizes[dim] = 1;
  return view.restrided(sizes, view.strides());
}

/// Copies `count` elements of `T`'s width. Strides count bytes, and may be negative.
template <class T>
void copy_run(void* to, int64_t to_stride, const void* from, int64_t from_stride, int64_t count) {
  constexpr int64_t kWidth = sizeof(T), kBlock = 16 / kWidth;
  auto* out = static_cast<char*>(to);
  const auto* in = static_cast<const char*>(from);
  if (to_stride == kWidth && from_stride == kWidth) return void(std::memcpy(out, in, count * kWidth));
  int64_t i = 0;
  using Block [[gnu::vector_size(16)]] = T;
  const int64_t in_blocks = to_stride == kWidth && from_stride == -kWidth ? count & -kBlock : 0;
#pragma GCC unroll 4
  for (; i < in_blocks; i += kBlock) {
    Block block, reversed = {};
    std::memcpy(&block, in - (i + kBlock - 1) * kWidth, sizeof block);
#pragma GCC unroll 16
    for (int64_t j = 0; j < kBlock; ++j) reversed[j] = block[kBlock - 1 - j];
    std::memcpy(out + i * kWidth, &reversed, sizeof reversed);
  }
  for (; i < count; ++i) std::memcpy(out + i * to_stride, in + i * from_stride, kWidth);
}

}  // namespace pullback::kernels
