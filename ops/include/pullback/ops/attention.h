#pragma once

/// \file
/// Scaled dot-product attention.

#include <optional>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

/// `softmax(query @ key.mT() * scale + mask) @ value`, for `[..., L, E]`, `[..., S, E]` and `[..., S, Ev]`.
///
/// A bool mask is true where a query may attend; a query that may attend to nothing gives zeros. `scale` defaults to
/// `1 / sqrt(E)`. With `enable_gqa`, each key and value head serves several consecutive query heads.
///
/// Memory is linear in `L` and `S`. The whole `[L, S]` matrix is made only for dropout, for a mask that needs a
/// gradient, and in a backward pass with `create_graph`.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const std::optional<Tensor>& attn_mask = {}, double dropout_p = 0.0,
                                    bool is_causal = false, std::optional<double> scale = std::nullopt,
                                    bool enable_gqa = false);

}  // namespace pullback
#pragma GCC visibility pop
