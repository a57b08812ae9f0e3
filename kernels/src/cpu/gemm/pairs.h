#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "cpu/gemm/tiles.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels::gemm {

/// Multiplies packed blocks of widened bfloat16s two terms at a time, with the bits that floats would give. The
/// instruction flushes denormals, so a block that could meet one is left to the floats.
class Pairs {
 public:
  /// The rooms are those of the packed floats. `a_stride` is even.
  Pairs(const tiles::Kernels<float>& kernels, int64_t a_stride, int64_t a_room, int64_t b_room)
      : kernels_(kernels), a_stride_(a_stride), a_(a_room), b_(b_room) {}

  void take_b(const float* packed, int64_t depth, int64_t columns) {
    static constexpr float kZeros[64] = {};
    least_b_ = std::numeric_limits<float>::max();
    for (int64_t column = 0, width = 0; column < columns; column += width) {
      width = kernels_.panels.next(columns - column);
      const float* const from = packed + column * depth;
      float* const to = &b_[column * pairs_in(depth)];
      least_b_ = std::min(least_b_, kernels_.pair_up({depth / 2, width, from, from + width, 2 * width, to, width}));
      if (depth % 2)
        least_b_ = std::min(
            least_b_, kernels_.pair_up({1, width, from + (depth - 1) * width, kZeros, 0, to + depth / 2 * width, 0}));
    }
  }

  /// `a` is the block's own, whose `b` has been taken. Returns false, with `c` untouched, if denormals could arise.
  bool try_multiply(tiles::Block<float> block, float* a) const {
    const int64_t pairs = pairs_in(block.depth);
    for (int64_t i = 0; block.depth % 2 && i < block.rows; ++i) a[i * a_stride_ + block.depth] = 0;
    // Every element is paired with its neighbour, which takes no shuffle, and the tiles read every second pair.
    const float least_a = kernels_.pair_up({block.rows, 2 * pairs - 1, a, a + 1, a_stride_, a_.data(), a_stride_});
    // A factor has 8 bits, so each product is then a multiple of the least normal float, and so is each sum.
    constexpr double kLeastNormal = std::numeric_limits<float>::min();
    if (std::min(least_a, least_b_) < kLeastNormal || double{least_a} * least_b_ < 0x1p16 * kLeastNormal) return false;
    block.a = a_.data(), block.a_depth = kEven.data(), block.b = b_.data(), block.depth = block.packed_depth = pairs;
    kernels_.multiply_pairs(block);
    return true;
  }

 private:
  static constexpr int64_t pairs_in(int64_t depth) { return (depth + 1) / 2; }
  static constexpr auto kEven = [] {
    std::array<int64_t, tiles::kMaxDepth / 2> offsets{};
    for (size_t k = 0; k < offsets.size(); ++k) offsets[k] = 2 * static_cast<int64_t>(k);
    return offsets;
  }();

  const tiles::Kernels<float>& kernels_;
  const int64_t a_stride_;
  const Scratch<float> a_, b_;
  float least_b_ = 0;
};

}  // namespace pullback::kernels::gemm
