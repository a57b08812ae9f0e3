#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Normalisations. The input, which is not empty, the result and their gradients share one `stored_dtype`. The
/// statistics and the parameters have the dtype in which that computes. Results and gradients have the input's strides,
/// and the rest is contiguous.
namespace pullback::kernels {

/// Which elements share a mean and a variance.
struct Normalization {
  enum Kind {
    Batch,  ///< Each channel of `[N, C, ...]`, which is contiguous or channels-last.
    Group,  ///< Each of `count` groups of channels, in each sample of the same.
    Layer,  ///< Each run of `count` elements of a contiguous tensor.
    Rms,    ///< The same, with a mean of zero.
  };
  Kind kind;
  int64_t count;
  double eps;
  /// The statistics are given and constant, instead of being the input's own. For `Batch` alone.
  bool frozen = false;

  bool operator==(const Normalization&) const = default;
};

/// `statistics` is `[3, K]`: the means, the variances, and what rounding left of the means, which matters where they
/// dwarf the deviations. `weight` and `bias` may be absent.
extern Kernel<void(Normalization how, Out out, Out statistics, In in, In weight, In bias)> normalize;
/// The same with frozen statistics, which need only the first two rows.
extern Kernel<void(Normalization how, Out out, In statistics, In in, In weight, In bias)> normalize_frozen;

/// Any of the three gradients may be absent.
extern Kernel<void(Normalization how, Out in_grad, Out weight_grad, Out bias_grad, In grad, In statistics, In in,
                   In weight)>
    normalize_backward;

}  // namespace pullback::kernels
#pragma GCC visibility pop
