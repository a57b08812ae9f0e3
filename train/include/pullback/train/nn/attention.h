#pragma once

/// \file
/// Multi-head attention, as a module and as a function.

#include <cstdint>
#include <tuple>

#include "pullback/ops/attention.h"
#include "pullback/train/nn/linear.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

struct MultiheadAttentionOptions {
  MultiheadAttentionOptions(int64_t embed_dim, int64_t num_heads)
      : embed_dim_(embed_dim), num_heads_(num_heads), kdim_(embed_dim), vdim_(embed_dim) {}
  TORCH_ARG(int64_t, embed_dim);
  TORCH_ARG(int64_t, num_heads);
  TORCH_ARG(double, dropout) = 0;
  TORCH_ARG(bool, bias) = true;
  /// Append a learned key and value, and a zero key and value, to every sequence.
  TORCH_ARG(bool, add_bias_kv) = false;
  TORCH_ARG(bool, add_zero_attn) = false;
  /// The keys' and the values' numbers of features.
  TORCH_ARG(int64_t, kdim);
  TORCH_ARG(int64_t, vdim);
};

namespace functional {

struct MultiheadAttentionForwardFuncOptions {
  MultiheadAttentionForwardFuncOptions(int64_t embed_dim_to_check, int64_t num_heads, Tensor in_proj_weight,
                                       Tensor in_proj_bias, Tensor bias_k, Tensor bias_v, bool add_zero_attn,
                                       double dropout_p, Tensor out_proj_weight, Tensor out_proj_bias);
  TORCH_ARG(int64_t, embed_dim_to_check);
  TORCH_ARG(int64_t, num_heads);
  TORCH_ARG(Tensor, in_proj_weight);
  TORCH_ARG(Tensor, in_proj_bias);
  TORCH_ARG(Tensor, bias_k);
  TORCH_ARG(Tensor, bias_v);
  TORCH_ARG(bool, add_zero_attn);
  TORCH_ARG(double, dropout_p);
  TORCH_ARG(Tensor, out_proj_weight);
  TORCH_ARG(Tensor, out_proj_bias);
  TORCH_ARG(bool, training) = true;
  TORCH_ARG(Tensor, key_padding_mask);
  TORCH_ARG(bool, need_weights) = true;
  TORCH_ARG(Tensor, attn_mask);
  TORCH_ARG(bool, use_separate_proj_weight) = false;
  TORCH_ARG(Tensor, q_proj_weight);
  TORCH_ARG(Tensor, k_proj_weight);
  TORCH_ARG(Tensor, v_proj_weight);
  /// Keys and values that are already projected, `[batch * heads, keys, embed_dim / heads]`.
  TORCH_ARG(Tensor, static_k);
  TORCH_ARG(Tensor, static_v);
  TORCH_ARG(bool, average_attn_weights) = true;
};

using pullback::scaled_dot_product_attention;
/// What MultiheadAttention computes.
std::tuple<Tensor, Tensor> multi_head_attention_forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                                        const MultiheadAttentionForwardFuncOptions& options);

}  // namespace functional

/// Projects queries, keys and values, attends in `num_heads` heads, and projects the joined result.
class MultiheadAttentionImpl : public Cloneable<MultiheadAttentionImpl> {
 public:
  PULLBACK_CONSTRUCTORS(MultiheadAttentionImpl, MultiheadAttentionOptions);
  void _reset_parameters();

  /// Sequences are `[length, batch, features]` or `[length, features]`. `key_padding_mask` is `[batch, keys]`, and
  /// `attn_mask` is `[queries, keys]` or `[batch * heads, queries, keys]`. A floating mask is added to the scores, and
  /// any other is true where attention is barred. Returns the output and the attention weights; without
  /// `need_weights` those are undefined, and memory is linear in the lengths.
  std::tuple<Tensor, Tensor> forward(Tensor query, Tensor key, Tensor value, Tensor key_padding_mask = {},
                                     bool need_weights = true, Tensor attn_mask = {}, bool average_attn_weights = true);
  void pretty_print(std::ostream& stream) const override;

  MultiheadAttentionOptions options;
  bool _qkv_same_embed_dim = false;
  int64_t head_dim = 0;
  Tensor in_proj_weight;  ///< The next three in one, if keys and values have `embed_dim` features.
  Tensor q_proj_weight;
  Tensor k_proj_weight;
  Tensor v_proj_weight;
  Tensor in_proj_bias;
  Tensor bias_k;
  Tensor bias_v;
  Linear out_proj{nullptr};

 protected:
  void visit_fields(FieldVisitor visit) override {
    visit("in_proj_weight", in_proj_weight);
    visit("q_proj_weight", q_proj_weight);
    visit("k_proj_weight", k_proj_weight);
    visit("v_proj_weight", v_proj_weight);
    visit("in_proj_bias", in_proj_bias);
    visit("bias_k", bias_k);
    visit("bias_v", bias_v);
  }
};
using MultiheadAttention = ModuleHolder<MultiheadAttentionImpl>;

}  // namespace pullback::nn
#pragma GCC visibility pop
