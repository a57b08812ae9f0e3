#pragma once

#include "pullback/kernels/internal/grid_sample.h"

namespace pullback::kernels {

/// Writes each tap's weight, differentiated `derivatives` times, as a polynomial in the point's distance past a pixel,
/// from the constant term up. `polynomials` must start as zeros. Returns the number of taps.
template <class T>
int tap_polynomials(GridSampling::Filter filter, int derivatives, T (&polynomials)[4][4]) {
  static constexpr double kNearest[4][4] = {{1}};
  static constexpr double kLinear[4][4] = {{1, -1}, {0, 1}};
  // Keys's, with a = -3/4.
  static constexpr double kCubic[4][4] = {
      {0, -0.75, 1.5, -0.75}, {1, 0, -2.25, 1.25}, {0, 0.75, 1.5, -1.25}, {0, 0, -0.75, 0.75}};

  const int taps = filter == GridSampling::Filter::Nearest ? 1 : filter == GridSampling::Filter::Linear ? 2 : 4;
  const auto& weights = taps == 1 ? kNearest : taps == 2 ? kLinear : kCubic;
  for (int tap = 0; tap < taps; ++tap)
    for (int power = derivatives; power < taps; ++power) {
      double coefficient = weights[tap][power];
      for (int i = 0; i < derivatives; ++i) coefficient *= power - i;
      polynomials[tap][power - derivatives] = static_cast<T>(coefficient);
    }
  return taps;
}

}  // namespace pullback::kernels
