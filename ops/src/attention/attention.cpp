#include "pullback/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "autocast.h"
#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/generator.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/attention.h"
#include "pullback/kernels/internal/random.h"
#include "remedies.h"

namespace pullback {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

enum Input : size_t { kQuery, kKey, kValue };

/// The operands in the kernel's four dimensions, where several heads of queries may share one of keys and values.
struct Heads {
  kernels::Attention views() const { return {raw(query), raw(key), raw(value), raw(mask), scale, causal, dropout}; }
  bool hides_keys() const { return causal || mask.defined(); }
  /// In the dtype in which the kernels compute.
  Heads widened() const {
    Heads wide = *this;
    for (Tensor* tensor : {&wide.query, &wide.key, &wide.value})
      *tensor = in_dtype(*tensor, compute_dtype(tensor->scalar_type()));
    return wide;
  }

  Tensor query, key, value, mask;
  double scale;
  bool causal;
  kernels::AttentionDropout dropout;
};

/// Keys or values with each head repeated until there are `heads`.
Tensor repeated(const Tensor& tensor, int64_t heads) {
  return tensor.size(-3) == heads ? tensor : tensor.repeat_interleave(heads / tensor.size(-3), -3);
}

/// The whole matrix of weights, from differentiable ops.
Tensor weights_of(const Heads& heads) {
  Tensor scores = heads.query.mul(heads.scale).matmul(repeated(heads.key, heads.query.size(1)).mT());
  if (heads.causal) {
    const Tensor future = scores.new_ones({scores.size(2), scores.size(3)}, kBool).triu(1);
    return scores.masked_fill(future, kMasked).softmax(-1);
  }
  if (!heads.mask.defined()) return scores.softmax(-1);
  scores = heads.mask.scalar_type() == kBool ? scores.where(heads.mask, kMasked) : scores.add(heads.mask);
  const Tensor blind = scores.isneginf().all(-1, true);
  return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0);
}

/// Applies the kernels' dropout to a whole matrix of weights, or to its gradient.
Tensor dropped(const Tensor& weights, const kernels::AttentionDropout& dropout) {
  if (dropout.p == 0) return weights;
  const Tensor factors = allocate(weights.sizes(), weights.scalar_type(), weights.device());
  kernels::draw_bernoulli(raw(factors), dropout.philox_state, 1 - dropout.p, dropout.boost());
  return weights.mul(factors);
}

/// The differentiable twin of the backward kernel.
void composite_backward(const JointBackward& backward, Heads heads) {
  const autocast::Off full_precision;
  Tensor grad = in_dtype(backward.grad_or_zeros(), heads.query.scalar_type());
  if (heads.hides_keys()) {
    // What is not finite is left out, and spoils the gradients through the results that it has spoiled.
    heads.key = heads.key.where(heads.key.isfinite(), 0), heads.value = heads.value.where(heads.value.isfinite(), 0);
    grad = grad.add(backward.saved(4).detach().mul(0));
  }
  const int64_t count = heads.query.size(1);
  const auto summed = [&](const Tensor& t) { return t.unflatten(1, {heads.key.size(1), -1}).sum(2); };
  const auto set = [&](Input input, const Tensor& t) {
    backward.set(input, in_dtype(t, backward.saved(input).scalar_type()));
  };
  const Tensor weights = weights_of(heads);
  if (backward.wants(kValue)) set(kValue, summed(dropped(weights, heads.dropout).mT().matmul(grad)));
  const Tensor weight_grads = dropped(grad.matmul(repeated(heads.value, count).mT()), heads.dropout);
  const Tensor score_grads = weight_grads.sub(weight_grads.mul(weights).sum(-1, true)).mul(weights);
  if (backward.wants(kQuery)) set(kQuery, score_grads.matmul(repeated(heads.key, count)).mul(heads.scale));
  if (backward.wants(kKey)) set(kKey, summed(score_grads.mT().matmul(heads.query)).mul(heads.scale));
}

/// Dense, with rows of `depth` elements, and with heads inside positions if they are so in `like`. Joining the heads is
/// then a view.
Tensor allocate_heads(const Tensor& like, int64_t depth) {
  const int64_t heads = like.size(1), length = like.size(2);
  const Dims sizes{like.size(0), heads, length, depth};
  if (like.stride(3) != 1 || like.stride(1) >= like.stride(2))
    return allocate(sizes, like.scalar_type(), like.device());
  const int64_t sample = checked_numel({heads, length, depth});
  return allocate(Geometry::strided(sizes, {sample, depth, heads * depth, 1}, like.scalar_type(), like.device()));
}

Tensor fused_attention(const Heads& heads) {
  const Tensor& query = heads.query;
  Tensor out = allocate_heads(query, heads.value.size(3));
  const Tensor statistics =
      allocate({query.size(0), query.size(1), 2, query.size(2)}, compute_dtype(query.scalar_type()), query.device());
  kernels::attend(raw(out), raw(statistics), heads.views());
  if (!records(query, heads.key, heads.value)) return out;

  const auto formula = [scale = heads.scale, causal = heads.causal,
                        dropout = heads.dropout](const JointBackward& backward) {
    const Heads saved{backward.saved(kQuery),
                      backward.saved(kKey),
                      backward.saved(kValue),
                      backward.saved(3),
                      scale,
                      causal,
                      dropout};
    if (GradMode::is_enabled()) return composite_backward(backward, saved.widened());
    Tensor results[3];
    for (const Input input : {kQuery, kKey, kValue}) {
      if (!backward.wants(input)) continue;
      results[input] = allocate_heads(backward.saved(input), backward.saved(input).size(3));
      backward.set(input, results[input]);
    }
    const Tensor grad = backward.grad_or_zeros();
    kernels::attend_backward(raw(results[kQuery]), raw(results[kKey]), raw(results[kValue]),
                             raw(grad.stride(3) == 1 ? grad : grad.contiguous()), raw(backward.saved(4)),
                             raw(backward.saved(5)), saved.views());
  };
  record_joint("ScaledDotProductFlashAttentionForCpuBackward0", out, {query, heads.key, heads.value},
               {query, heads.key, heads.value, heads.mask, out, statistics}, formula);
  return out;
}

Tensor composite_attention(const Heads& heads) {
  return dropped(weights_of(heads), heads.dropout).matmul(repeated(heads.value, heads.query.size(1)));
}

/// A hidden key has the weight zero, but zero times NaN is NaN. So whatever is not finite is left out, and then spoils
/// the results of the queries that see it.
Tensor attention_past_non_finite(Heads heads) {
  const Tensor bad_keys = heads.key.isfinite().all(-1, true).logical_not_();
  const Tensor bad_values = heads.value.isfinite().logical_not_();
  const Tensor bad = repeated(bad_values.logical_or(bad_keys), heads.query.size(1)).to(kFloat);
  const Tensor visible = heads.mask.ne(kMasked);
  const Tensor spoiled = visible.to(kFloat).matmul(bad).gt(0);
  heads.key = heads.key.masked_fill(bad_keys, 0), heads.value = heads.value.masked_fill(bad_values, 0);
  const Tensor out = composite_attention(heads);
  return out.mul(out.new_ones(out.sizes()).masked_fill_(spoiled, NAN));
}

Tensor attention_of(const Heads& heads) {
  if (heads.query.numel() == 0 || heads.value.numel() == 0) return composite_attention(heads.widened());
  return records(heads.mask) ? attention_past_non_finite(heads.widened()) : fused_attention(heads);
}

Dims batch_of(const Tensor& tensor) { return tensor.sizes().slice(0, tensor.dim() - 2); }

/// `tensor` broadcast to `[batch..., rows, columns]`, with all but the last of the batch's dimensions joined.
Tensor as_heads(const Tensor& tensor, IntArrayRef batch, int64_t rows, int64_t columns) {
  Dims sizes = batch;
  sizes.append({rows, columns});
  while (sizes.size() < 4) sizes.insert_at(0, 1);
  return sizes == tensor.sizes() && sizes.size() == 4 ? tensor : tensor.expand(sizes).flatten(0, -4);
}

void check_operands(const Tensor& query, const Tensor& key, const Tensor& value) {
  check_floating(query, "query");
  PULLBACK_CHECK(key.scalar_type() == query.scalar_type() && value.scalar_type() == query.scalar_type(), TypeError,
                 "the query {}, key {} and value {} must have one dtype. Convert them with .to().", query, key, value);
  PULLBACK_CHECK(std::min({query.dim(), key.dim(), value.dim()}) >= 2 && query.size(-1) == key.size(-1) &&
                     key.size(-2) == value.size(-2),
                 ShapeError,
                 "the query {}, key {} and value {} do not fit. Pass [..., L, E], [..., S, E] and [..., S, Ev].", query,
                 key, value);
}

/// The batch of keys or values as the queries see it: under grouping, each head stands for several.
Dims served_batch(const Tensor& tensor, const Tensor& query, bool grouped) {
  Dims batch = batch_of(tensor);
  if (!grouped) {
    const int64_t heads = tensor.dim() >= 3 ? tensor.size(-3) : 1, wanted = query.dim() >= 3 ? query.size(-3) : 1;
    PULLBACK_CHECK(
        heads <= 1 || heads >= wanted || wanted % heads != 0, ShapeError,
        "{} has {} heads, and the query {} has {}. To share each among {} of the query's, pass enable_gqa = true.",
        tensor, heads, query, wanted, wanted / heads);
    return batch;
  }
  PULLBACK_CHECK(query.dim() >= 3 && tensor.dim() >= 3 && tensor.size(-3) > 0 && query.size(-3) % tensor.size(-3) == 0,
                 ShapeError,
                 "the heads of {} do not divide those of the query {}. Pass [..., heads, length, depth], with a whole "
                 "number of query heads for each.",
                 tensor, query);
  batch.back() = query.size(-3);
  return batch;
}

Tensor checked_mask(const Tensor& mask, const Tensor& query, IntArrayRef batch, int64_t keys) {
  PULLBACK_CHECK(mask.scalar_type() == kBool || mask.is_floating_point(), TypeError,
                 "the mask is {}. Pass bools that say where to attend, or floating numbers to add to the scores.",
                 mask);
  Dims scores = batch;
  scores.append({query.size(-2), keys});
  PULLBACK_CHECK(broadcasts_to(mask.sizes(), scores), ShapeError,
                 "the mask {} does not broadcast to the scores {}. End its shape with the queries and the keys.", mask,
                 scores);
  return as_heads(mask.is_floating_point() ? in_dtype(mask, compute_dtype(query.scalar_type())) : mask, batch,
                  query.size(-2), keys);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const std::optional<Tensor>& attn_mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale, bool enable_gqa) {
  PULLBACK_OP("scaled_dot_product_attention", query, key, value, attn_mask);
  const Tensor q = autocast_down(query), k = autocast_down(key), v = autocast_down(value),
               &mask = or_undefined(attn_mask);
  const autocast::Off full_precision;
  check_operands(q, k, v);
  PULLBACK_CHECK(dropout_p >= 0 && dropout_p <= 1, ValueError, "dropout_p is {}. Pass a probability from 0 to 1.",
                 dropout_p);
  PULLBACK_CHECK(!is_causal || !mask.defined(), ValueError,
                 "is_causal cannot be combined with the mask {}. Fold the causal pattern into the mask.", mask);

  Dims batch =
      broadcast_sizes(batch_of(q), broadcast_sizes(served_batch(k, q, enable_gqa), served_batch(v, q, enable_gqa)));
  const auto heads_of = [](const Tensor& t) { return t.dim() >= 3 ? t.size(-3) : 1; };
  // Keys and values stay shared between heads only where both have as many.
  const bool shared = heads_of(k) == heads_of(v) && !batch.empty() && batch.back() > 0;
  Dims key_batch = batch;
  if (shared) key_batch.back() = heads_of(k);
  const auto prepared = [&](const Tensor& t, IntArrayRef own_batch) {
    const Tensor wide = in_dtype(t, kernels::stored_dtype(t.scalar_type(), t.device()));
    return as_heads(enable_gqa ? repeated(wide, own_batch.back()) : wide, own_batch, t.size(-2), t.size(-1));
  };
  const Heads heads{prepared(q, batch),
                    prepared(k, key_batch),
                    prepared(v, key_batch),
                    mask.defined() ? checked_mask(mask, q, batch, k.size(-2)) : mask,
                    scale.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(q.size(-1), 1)))),
                    is_causal,
                    {dropout_p, dropout_p > 0 ? take_philox_state() : kernels::PhiloxState{}}};

  const Tensor out = attention_of(heads);
  batch.append({q.size(-2), v.size(-1)});
  return in_dtype(batch == out.sizes() ? out : out.reshape(batch), q.scalar_type());
}

PULLBACK_OP_NOTES(("scaled_dot_product_attention"), .nan_of_infinities = remedies::kClosedRow);

}  // namespace pullback
