#pragma once

#include <cstdint>
#include <cstring>

#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// The first element of each row along `dim`.
inline View row_starts(const View& view, int64_t dim) {
  Dims sizes(view.sizes());
  sizes[dim] = 1;
  return view.restrided(sizes, view.strides());
}

/// Copies the elements of 16 bytes in the opposite order.
template <class T>
[[gnu::always_inline]] inline void copy_reversed(char* to, const char* from) {
  if constexpr (sizeof(T) == 1) {
    // The baseline instructions cannot shuffle a vector's bytes.
    uint64_t words[2];
    std::memcpy(words, from, sizeof words);
    const uint64_t first = __builtin_bswap64(words[1]), second = __builtin_bswap64(words[0]);
    std::memcpy(to, &first, sizeof first);
    std::memcpy(to + sizeof first, &second, sizeof second);
  } else {
    constexpr int kCount = 16 / sizeof(T);
    using Block [[gnu::vector_size(16)]] = T;
    Block block, reversed = {};
    std::memcpy(&block, from, sizeof block);
#pragma GCC unroll 8
    for (int j = 0; j < kCount; ++j) reversed[j] = block[kCount - 1 - j];
    std::memcpy(to, &reversed, sizeof reversed);
  }
}

/// Copies `count` elements of `T`'s width. Strides count bytes, and may be negative.
template <class T>
void copy_run(void* to, int64_t to_stride, const void* from, int64_t from_stride, int64_t count) {
  constexpr int64_t kWidth = sizeof(T), kBlock = 16 / kWidth;
  auto* out = static_cast<char*>(to);
  const auto* in = static_cast<const char*>(from);
  if (to_stride == kWidth && from_stride == kWidth) return void(std::memcpy(out, in, count * kWidth));
  int64_t i = 0;
  const int64_t in_blocks = to_stride == kWidth && from_stride == -kWidth ? count & -kBlock : 0;
#pragma GCC unroll 4
  for (; i < in_blocks; i += kBlock) copy_reversed<T>(out + i * kWidth, in - (i + kBlock - 1) * kWidth);
  for (; i < count; ++i) std::memcpy(out + i * to_stride, in + i * from_stride, kWidth);
}

}  // namespace pullback::kernels
