#pragma once

#include <cstdint>

#include "cpu/fft/plan.h"

/// The vectorised steps of a transform. Counts are of complex numbers, and distances of their parts.
namespace pullback::kernels::fourier {

/// Up to a vector's worth of lines.
template <class T>
struct Lines {
  /// `count` lines that lie `distance` apart.
  static Lines spaced(T* first, int64_t count, int64_t distance, int64_t step = 2) {
    Lines lines{{}, count, step};
    for (int64_t i = 0; i < count; ++i) lines.starts[i] = first + i * distance;
    return lines;
  }

  T* starts[kMaxLanes];
  int64_t count;
  /// From one element of a line to the next.
  int64_t step;
};

/// What a pass does besides transforming forward.
template <class T>
struct Finishing {
  /// Exchanging the parts on the way in and out turns the transform backward.
  bool swaps_in = false, swaps_out = false;
  T scale = 1;
  /// If not null, frequency `k` of line `i` is multiplied by element `k * stride + i` of these.
  const T *real_factors = nullptr, *imag_factors = nullptr;
  int64_t stride = 0;
};

template <class T>
struct Loops {
  int64_t lanes;
  /// `buffer` has room for `lanes` lines.
  void (*pass)(const Stages<T>& stages, const Lines<T>& to, const Lines<T>& from, const Finishing<T>& finishing,
               T* buffer);
  /// `to = from * factors * scale`, with the parts of `from` or of the product exchanged. `to` may be `from`.
  void (*multiply)(T* to, const T* from, const T* factors, int64_t count, const Finishing<T>& finishing);
  /// Between the spectrum of a real line and that of its halves, for the frequencies from 1 up to `half`.
  void (*untangle)(T* to, const T* from, const T* roots, int64_t half, bool backward, T scale);
};

template <class T>
Loops<T> loops_for();

}  // namespace pullback::kernels::fourier
