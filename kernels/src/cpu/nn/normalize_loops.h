#pragma once

#include <cstdint>

#include "cpu/reduce/lines.h"

/// The inner loops of the normalisations. Arrays other than tensors have an element for each line.
namespace pullback::kernels {

/// `out = (x - centre) * scale + shift`, plus `grad * gain` if there is a `grad`.
template <class T>
struct LineMap {
  const T *centre, *scale, *shift, *gain;
};

/// What a layer normalisation and its gradient share. `weight` may be null, and has an element for each column.
template <class T>
struct LayerRows {
  const T *x, *weight;
  T *means, *variances, *remainders;
  double eps;
  bool centred;
};

template <class T>
struct NormalizeLoops {
  /// Each line's rounded mean, what that leaves of the mean, and the sum of squared deviations from the rounded one.
  void (*moments)(const Bundle&, T* means, T* remainders, T* squares, const T* x);
  /// Each line's sums of `grad` and of `grad * (x - centre)`.
  void (*direct)(const Bundle&, T* sums, T* products, const T* grad, const T* x, const T* centres);
  void (*map)(const Bundle&, T* out, const T* grad, const T* x, LineMap<T>);

  void (*layer_forward)(const Bundle&, LayerRows<T>, T* out, const T* bias);
  /// Adds to the parameters' gradients, which are both given or both null. `x_grad` may be null.
  void (*layer_backward)(const Bundle&, LayerRows<T>, T* x_grad, T* weight_grad, T* bias_grad, const T* grad);
};

const NormalizeLoops<float>& normalize_loops(float);
const NormalizeLoops<double>& normalize_loops(double);

}  // namespace pullback::kernels
