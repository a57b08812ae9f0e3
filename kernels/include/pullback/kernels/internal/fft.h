#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// A discrete Fourier transform of `length` points, which divides by nothing but `scale`.
struct Transform {
  enum class Kind : uint8_t {
    Forward,   ///< By `exp(-2 pi i j k / length)`.
    Backward,  ///< By `exp(+2 pi i j k / length)`.
    FromReal,  ///< Forward, to the first `length / 2 + 1` frequencies.
    ToReal,    ///< Backward, from those. It ignores the imaginary part of one that is its own mirror image.
  };

  Kind kind;
  int64_t length;
  double scale = 1;
  /// For the real kinds, a further factor for the frequencies that stand for their mirror images too. With it the
  /// transpose of each is the other.
  double mirrored = 1;

  bool is_real() const { return kind == Kind::FromReal || kind == Kind::ToReal; }
  bool operator==(const Transform&) const = default;
};

/// Along the last dimension of float32 or float64 views. A complex side is given as its pairs, with one more dimension.
/// The real kinds need each line contiguous; otherwise any strides will do. The views are apart, and not empty.
extern Kernel<void(const Transform& how, Out out, In in)> fft;

/// The product of complex lines, such as spectra, given as their pairs. The views have one shape, and each line is
/// contiguous. Not for CUDA.
extern Kernel<void(Out out, In a, In b)> multiply_lines;

}  // namespace pullback::kernels
#pragma GCC visibility pop
