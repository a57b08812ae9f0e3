#pragma once

#include "pullback/kernels/internal/view.h"

/// Attention, a tile at a time, in float32 or float64.
namespace pullback::kernels {

/// `query` is `[B, H, L, E]`, `key` `[B, G, S, E]` and `value` `[B, G, S, V]`, where G divides H. None is empty. `mask`
/// is absent or `[B, H, L, S]`: bools that allow, or numbers to add. All may have any strides.
struct Attention {
  View query, key, value, mask;
  double scale;
  bool causal;
};

/// `statistics`, a contiguous `[B, H, 2, L]`, receives each query's highest score and its softmax's scale.
void attend(const View& out, const View& statistics, const Attention& attention);

/// Any of the three gradients may be absent. Their last dimension has a stride of 1.
void attend_backward(const View& query_grad, const View& key_grad, const View& value_grad, const View& grad,
                     const View& out, const View& statistics, const Attention& attention);

}  // namespace pullback::kernels
