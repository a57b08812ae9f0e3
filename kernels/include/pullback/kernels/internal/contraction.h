#pragma once

#include <cstdint>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// Which axes each operand of a sum of products has: its dimensions are its set bits, from the lowest up. A matrix
/// product has the axes m, k and n, and so `{.out = 0b101, .a = 0b011, .b = 0b110}`. A dimension of size one counts as
/// absent: an input broadcasts along an absent axis, and the products are summed along one that `out` lacks.
struct ContractionAxes {
  uint64_t out;
  uint64_t a;
  uint64_t b;

  bool operator==(const ContractionAxes&) const = default;
};

/// `out = alpha * sum(a * b) + beta * addend`, all of one floating dtype or int64. 16-bit floats are summed in float32
/// and rounded once. The addend may be absent, and broadcasts to `out`. Every matrix product, batched, broadcast or
/// transposed, is one call, and so is each gradient.
extern Kernel<void(Out out, In a, In b, ContractionAxes axes, In addend, const Scalar& alpha, const Scalar& beta)>
    contract;

/// `out += sum(a * b)` for a dense float32 or float64 `out`, with the bits of a `contract` and then an addition, and
/// where that allows in one pass.
extern Kernel<void(InOut out, In a, In b, ContractionAxes axes)> add_contraction;

}  // namespace pullback::kernels
#pragma GCC visibility pop
