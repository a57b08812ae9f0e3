#pragma once

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Attention, a tile at a time, in float32 or float64.
namespace pullback::kernels {

/// `query` is `[B, H, L, E]`, `key` `[B, G, S, E]` and `value` `[B, G, S, V]`, where G divides H. None is empty. `mask`
/// is absent or `[B, H, L, S]`: bools that allow, or numbers to add. All may have any strides.
struct Attention {
  View query, key, value, mask;
  double scale;
  bool causal;
};

template <>
struct Parameter<const Attention&> {
  using Type = const Attention&;
  static void for_each_operand(Type attention, auto&& visit) {
    for (const View* view : {&attention.query, &attention.key, &attention.value, &attention.mask})
      visit(*view, Role::Read);
  }
};

/// `statistics`, a contiguous `[B, H, 2, L]`, receives each query's highest score and its softmax's scale.
extern Kernel<void(Out out, Out statistics, const Attention& attention)> attend;

/// Any of the three gradients may be absent. Their last dimension has a stride of 1.
extern Kernel<void(Out query_grad, Out key_grad, Out value_grad, In grad, In out, In statistics,
                   const Attention& attention)>
    attend_backward;

}  // namespace pullback::kernels
#pragma GCC visibility pop
