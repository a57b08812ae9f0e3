#include "pullback/train/nn/attention.h"

#include <cmath>
#include <limits>

#include "nn/computed_field.h"
#include "nn/layer.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"
#include "pullback/train/nn/init.h"

namespace pullback::nn {
namespace {

using AttentionOptions = functional::MultiheadAttentionForwardFuncOptions;

void check_heads(int64_t embed_dim, int64_t heads) {
  check_at_least("embed_dim", embed_dim, 1);
  check_at_least("num_heads", heads, 1);
  PULLBACK_CHECK(embed_dim % heads == 0, ValueError, "num_heads, {}, must divide embed_dim, {}.", heads, embed_dim);
}

void check_sequences(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options) {
  const int64_t rank = query.dim();
  PULLBACK_CHECK((rank == 2 || rank == 3) && query.size(-1) == options.embed_dim_to_check(), ShapeError,
                 "the query must be [length, batch, {0}] or [length, {0}], but is {1}.", options.embed_dim_to_check(),
                 query);
  PULLBACK_CHECK(key.dim() == rank && value.dim() == rank &&
                     key.sizes().slice(0, rank - 1) == value.sizes().slice(0, rank - 1) &&
                     (rank == 2 || key.size(1) == query.size(1)),
                 ShapeError,
                 "the key, {}, and the value, {}, must have one length, and the batch of the query, {}. The length "
                 "comes first, and then the batch.",
                 key, value, query);
  PULLBACK_CHECK(options.bias_k().defined() == options.bias_v().defined(), ValueError,
                 "give both bias_k and bias_v, or neither.");
  PULLBACK_CHECK(!options.bias_k().defined() || (!options.static_k().defined() && !options.static_v().defined()),
                 ValueError, "bias_k and bias_v cannot be added to static keys or values.");
}

/// The queries, keys and values after their linear maps.
std::vector<Tensor> project(const Tensor& query, const Tensor& key, const Tensor& value,
                            const AttentionOptions& options) {
  const bool separate = options.use_separate_proj_weight();
  const int64_t size = query.size(-1);
  const Tensor &weight = options.in_proj_weight(), &bias = options.in_proj_bias();
  PULLBACK_CHECK(separate || weight.sizes() == IntArrayRef({3 * size, size}), ShapeError,
                 "in_proj_weight must be [{}, {}], but is {}.", 3 * size, size, weight);
  PULLBACK_CHECK(!bias.defined() || bias.sizes() == IntArrayRef(3 * size), ShapeError,
                 "in_proj_bias must be [{}], but is {}.", 3 * size, bias);
  if (!separate && query.is_same(key) && key.is_same(value)) return linear(query, weight, bias).chunk(3, -1);
  const std::vector<Tensor> weights =
      separate ? std::vector{options.q_proj_weight(), options.k_proj_weight(), options.v_proj_weight()}
               : weight.chunk(3);
  const std::vector<Tensor> biases = bias.defined() ? bias.chunk(3) : std::vector<Tensor>(3);
  return {linear(query, weights[0], biases[0]), linear(key, weights[1], biases[1]),
          linear(value, weights[2], biases[2])};
}

/// From `[length, batch, features]`, or without the batch, to `[batch, heads, length, features / heads]`.
Tensor split_heads(const Tensor& sequence, int64_t heads) {
  return (sequence.dim() == 2 ? sequence.unsqueeze(1) : sequence)
      .unflatten(2, {heads, sequence.size(-1) / heads})
      .permute({1, 2, 0, 3});
}

/// Keys or values, split into heads like `queries`, or their static replacement.
Tensor heads_or_static(const Tensor& queries, const Tensor& projected, const Tensor& fixed) {
  const int64_t batch = queries.size(0), heads = queries.size(1), size = queries.size(3);
  if (!fixed.defined()) return split_heads(projected, heads);
  PULLBACK_CHECK(fixed.dim() == 3 && fixed.size(0) == batch * heads && fixed.size(2) == size, ShapeError,
                 "static keys and values must be [{}, keys, {}], but got {}.", batch * heads, size, fixed);
  return fixed.unflatten(0, {batch, heads});
}

/// Appends the learned entry and the zero entry, where they are wanted.
Tensor extended(Tensor entries, const Tensor& learned, bool add_zero) {
  if (learned.defined())
    entries =
        cat({entries, learned.view({1, entries.size(1), 1, entries.size(3)}).expand({entries.size(0), -1, -1, -1})}, 2);
  return add_zero ? constant_pad_nd(entries, {0, 0, 0, 1}) : entries;
}

Tensor as_scores(const Tensor& mask, const Tensor& queries) {
  if (mask.is_floating_point()) return mask.to(queries.scalar_type());
  return queries.new_zeros(mask.sizes()).masked_fill_(mask.to(kBool), -std::numeric_limits<double>::infinity());
}

/// Both masks as one term of the scores, `[batch, heads, queries, keys]` or a shape that broadcasts to it.
Tensor joint_mask(const Tensor& queries, int64_t keys, bool batched, const AttentionOptions& options) {
  const int64_t batch = queries.size(0), heads = queries.size(1), length = queries.size(2);
  Tensor scores;
  if (const Tensor& mask = options.attn_mask(); mask.defined()) {
    PULLBACK_CHECK(
        mask.sizes() == IntArrayRef({length, keys}) || mask.sizes() == IntArrayRef({batch * heads, length, keys}),
        ShapeError, "attn_mask must be [{0}, {1}] or [{2}, {0}, {1}], but is {3}.", length, keys, batch * heads, mask);
    scores = as_scores(mask.dim() == 3 ? mask.unflatten(0, {batch, heads}) : mask, queries);
  }
  if (const Tensor& mask = options.key_padding_mask(); mask.defined()) {
    const Dims expected = batched ? Dims{batch, keys} : Dims{keys};
    PULLBACK_CHECK(expected == mask.sizes(), ShapeError, "key_padding_mask must be {}, but is {}.", expected, mask);
    const Tensor padding = as_scores(mask.reshape({batch, 1, 1, keys}), queries);
    scores = scores.defined() ? scores + padding : padding;
  }
  const int64_t appended = options.bias_k().defined() + options.add_zero_attn();
  return scores.defined() && appended ? constant_pad_nd(scores, {0, appended}) : scores;
}

/// A query whose keys are all masked attends to nothing, as in `scaled_dot_product_attention`.
Tensor masked_softmax(const Tensor& scores) {
  const Tensor blind = scores.isneginf().all(-1, true);
  return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0);
}

}  // namespace

AttentionOptions::MultiheadAttentionForwardFuncOptions(int64_t embed_dim_to_check, int64_t num_heads,
                                                       Tensor in_proj_weight, Tensor in_proj_bias, Tensor bias_k,
                                                       Tensor bias_v, bool add_zero_attn, double dropout_p,
                                                       Tensor out_proj_weight, Tensor out_proj_bias)
    : embed_dim_to_check_(embed_dim_to_check),
      num_heads_(num_heads),
      in_proj_weight_(std::move(in_proj_weight)),
      in_proj_bias_(std::move(in_proj_bias)),
      bias_k_(std::move(bias_k)),
      bias_v_(std::move(bias_v)),
      add_zero_attn_(add_zero_attn),
      dropout_p_(dropout_p),
      out_proj_weight_(std::move(out_proj_weight)),
      out_proj_bias_(std::move(out_proj_bias)) {}

std::tuple<Tensor, Tensor> functional::multi_head_attention_forward(const Tensor& query, const Tensor& key,
                                                                    const Tensor& value,
                                                                    const AttentionOptions& options) {
  PULLBACK_OP("multi_head_attention", query, key, value, maybe(options.attn_mask()), maybe(options.key_padding_mask()));
  check_heads(options.embed_dim_to_check(), options.num_heads());
  check_probability("dropout", options.dropout_p());
  check_sequences(query, key, value, options);
  const bool batched = query.dim() == 3;

  const std::vector<Tensor> projected = project(query, key, value, options);
  const Tensor q = split_heads(projected[0], options.num_heads());
  const Tensor keys = heads_or_static(q, projected[1], options.static_k());
  const Tensor mask = joint_mask(q, keys.size(2), batched, options);
  const Tensor k = extended(keys, options.bias_k(), options.add_zero_attn());
  const Tensor v =
      extended(heads_or_static(q, projected[2], options.static_v()), options.bias_v(), options.add_zero_attn());

  const double drop = options.training() ? options.dropout_p() : 0;
  Tensor mixed, weights;
  if (options.need_weights()) {
    const Tensor scores = (q / std::sqrt(static_cast<double>(q.size(3)))).matmul(k.mT());
    weights = pullback::dropout(mask.defined() ? masked_softmax(scores + mask) : scores.softmax(-1), drop,
                                options.training());
    mixed = weights.matmul(v);
    if (options.average_attn_weights()) weights = weights.mean(1);
    if (!batched) weights = weights.squeeze(0);
  } else {
    mixed = scaled_dot_product_attention(q, k, v, mask, drop);
  }
  const Tensor joined = mixed.permute({2, 0, 1, 3}).reshape(query.sizes());
  return {linear(joined, options.out_proj_weight(), options.out_proj_bias()), weights};
}

PULLBACK_DEFINE_CONSTRUCTOR(MultiheadAttention);

void MultiheadAttentionImpl::reset() {
  PULLBACK_OP("MultiheadAttention");
  const int64_t size = options.embed_dim();
  check_heads(size, options.num_heads());
  check_probability("dropout", options.dropout());
  head_dim = size / options.num_heads();
  _qkv_same_embed_dim = options.kdim() == size && options.vdim() == size;
  const int64_t stacked = checked_numel({3, size});
  in_proj_weight = add_parameter(*this, "in_proj_weight", {stacked, size}, _qkv_same_embed_dim);
  q_proj_weight = add_parameter(*this, "q_proj_weight", {size, size}, !_qkv_same_embed_dim);
  k_proj_weight = add_parameter(*this, "k_proj_weight", {size, options.kdim()}, !_qkv_same_embed_dim);
  v_proj_weight = add_parameter(*this, "v_proj_weight", {size, options.vdim()}, !_qkv_same_embed_dim);
  in_proj_bias = add_parameter(*this, "in_proj_bias", stacked, options.bias());
  bias_k = add_parameter(*this, "bias_k", {1, 1, size}, options.add_bias_kv());
  bias_v = add_parameter(*this, "bias_v", {1, 1, size}, options.add_bias_kv());
  out_proj = register_module("out_proj", Linear(LinearOptions(size, size).bias(options.bias())));
  _reset_parameters();
}

void MultiheadAttentionImpl::_reset_parameters() {
  PULLBACK_ENTRY();
  for (const Tensor& weight : {in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight})
    if (weight.defined()) init::xavier_uniform_(weight);
  for (const Tensor& bias : {in_proj_bias, out_proj->bias})
    if (bias.defined()) init::zeros_(bias);
  for (const Tensor& entry : {bias_k, bias_v})
    if (entry.defined()) init::xavier_normal_(entry);
}

std::tuple<Tensor, Tensor> MultiheadAttentionImpl::forward(Tensor query, Tensor key, Tensor value,
                                                           Tensor key_padding_mask, bool need_weights, Tensor attn_mask,
                                                           bool average_attn_weights) {
  PULLBACK_CALL(query, key, value, key_padding_mask, attn_mask);
  detail::ComputedField::refresh(*out_proj, /*is_called=*/true);  // Its fields are read, and it is not called.
  return call.finish(functional::multi_head_attention_forward(
      query, key, value,
      AttentionOptions(options.embed_dim(), options.num_heads(), in_proj_weight, in_proj_bias, bias_k, bias_v,
                       options.add_zero_attn(), options.dropout(), out_proj->weight, out_proj->bias)
          .training(is_training())
          .key_padding_mask(key_padding_mask)
          .need_weights(need_weights)
          .attn_mask(attn_mask)
          .use_separate_proj_weight(!_qkv_same_embed_dim)
          .q_proj_weight(q_proj_weight)
          .k_proj_weight(k_proj_weight)
          .v_proj_weight(v_proj_weight)
          .average_attn_weights(average_attn_weights)));
}

void MultiheadAttentionImpl::pretty_print(std::ostream& stream) const { stream << "torch::nn::MultiheadAttention"; }

}  // namespace pullback::nn
