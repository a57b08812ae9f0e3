#pragma once

#include <cstdint>

/// The softmax steps of attention. A tile is contiguous, with a row for each key and `width` columns, one for each
/// query, so no step crosses a vector's lanes. `width` is a multiple of `lanes`, or in forward 1 for a lone query,
/// whose vectors run along the keys.
namespace pullback::kernels {

template <class T>
struct AttentionLoops {
  int64_t lanes;
  /// Turns scores into exponentials below the running `peaks`, adds them to `totals`, and rescales the `rows` rows of
  /// `mixed` wherever a peak has risen.
  void (*absorb)(T* scores, int64_t keys, int64_t width, T* peaks, T* totals, T* mixed, int64_t rows);
  /// Turns scores into weights, and the weights' gradients into the scores'.
  void (*weigh)(T* scores, T* grads, int64_t keys, int64_t width, const T* peaks, const T* scales, const T* mean_grads);
  /// Replaces `totals` with their inverses, or zero for zero, and multiplies the rows of `mixed` by those.
  void (*normalize)(T* mixed, int64_t rows, int64_t width, T* totals);
  /// Each column's sum of `a * b`.
  void (*direct)(T* sums, const T* a, const T* b, int64_t rows, int64_t width);
  void (*multiply)(T* tile, const T* factors, int64_t count);
};

AttentionLoops<float> attention_loops(float);
AttentionLoops<double> attention_loops(double);

}  // namespace pullback::kernels
