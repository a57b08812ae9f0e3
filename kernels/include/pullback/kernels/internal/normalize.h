#pragma once

#include <cstdint>

#include "pullback/kernels/internal/view.h"

/// Normalisations. All operands share one dtype, float32 or float64, and the input is not empty. Results and gradients
/// have the input's strides, and the rest is contiguous.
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
};

/// `statistics` is `[3, K]`: the means, the variances, and what rounding left of the means, which matters where they
/// dwarf the deviations. Frozen statistics need only the first two. `weight` and `bias` may be absent.
void normalize(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
               const View& bias);

/// Any of the three gradients may be absent.
void normalize_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                        const View& grad, const View& statistics, const View& in, const View& weight);

}  // namespace pullback::kernels
