#pragma once

#include <cstdint>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// Which axes each operand of a sum of products has: its dimensions are its set bits, from the lowest up. A matrix
/// product has the axes m, k and n, and so `{.out = 0b101, .a = 0b011, .b = 0b110}`. A dimension of size one counts as
/// absent: an input broadcasts along an absent axis, and the products are summed along one that `out` lacks.
struct ContractionAxes {
  uint64_t out;
  uint64_t a;
  uint64_t b;
};

/// `out = alpha * sum(a * b) + beta * addend`, all in float32, float64 or int64. The addend may be absent, and
/// broadcasts to `out`. Every matrix product, batched, broadcast or transposed, is one call, and so is each gradient.
void contract(const View& out, const View& a, const View& b, ContractionAxes axes, const View& addend,
              const Scalar& alpha, const Scalar& beta);

/// `out += sum(a * b)` on the CPU, with the bits of a `contract` and then an addition. Where one pass over `out` cannot
/// give those, it does nothing and returns false.
[[nodiscard]] bool try_add_contraction(const View& out, const View& a, const View& b, ContractionAxes axes);

}  // namespace pullback::kernels
