#pragma once

#include "pullback/kernels/internal/dispatch.h"
#include "pullback/kernels/philox_state.h"

#pragma GCC visibility push(default)
/// Attention, a tile at a time, with operands of a `stored_dtype`. The statistics and a floating mask have the dtype in
/// which that computes.
namespace pullback::kernels {

/// Drops the weights that `dropout` would drop of a contiguous `[B, H, L, S]`, given the same Philox state.
struct AttentionDropout {
  /// What multiplies the weights that stay.
  double boost() const { return p == 1 ? 0 : 1 / (1 - p); }

  double p = 0;
  PhiloxState philox_state{};
};

/// `query` is `[B, H, L, E]`, `key` `[B, G, S, E]` and `value` `[B, G, S, V]`, where G divides H. None is empty. `mask`
/// is absent or `[B, H, L, S]`: bools that allow, or numbers to add. All may have any strides. A key that is hidden and
/// its value are left out, even if they are not finite.
struct Attention {
  View query, key, value, mask;
  double scale;
  bool causal;
  AttentionDropout dropout;
};

inline bool same_setting(const Attention& a, const Attention& b) {
  return !a.mask == !b.mask && a.scale == b.scale && a.causal == b.causal && a.dropout.p == b.dropout.p;
}
inline PhiloxState* philox_state_in(Attention& attention) {
  return attention.dropout.p > 0 ? &attention.dropout.philox_state : nullptr;
}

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
