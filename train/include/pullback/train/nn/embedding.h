#pragma once

/// \file
/// Tables of learned vectors, as modules and as functions.

#include <cstdint>
#include <optional>

#include "pullback/ops/indexing.h"
#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

using EmbeddingBagMode = enumtype::OneOf<enumtype::kSum, enumtype::kMean, enumtype::kMax>;

/// The row `padding_idx` gets no gradient. Rows that are looked up are first shrunk, in place, to a norm of at most
/// `max_norm`. Gradients are dense whatever `sparse` says.
#define PULLBACK_LOOKUP_ARGS                      \
  TORCH_ARG(std::optional<int64_t>, padding_idx); \
  TORCH_ARG(std::optional<double>, max_norm);     \
  TORCH_ARG(double, norm_type) = 2;               \
  TORCH_ARG(bool, scale_grad_by_freq) = false;    \
  TORCH_ARG(bool, sparse) = false
/// With `include_last_offset`, the offsets end with the end of the last bag.
#define PULLBACK_BAG_ARGS                    \
  PULLBACK_LOOKUP_ARGS;                      \
  TORCH_ARG(EmbeddingBagMode, mode) = kMean; \
  TORCH_ARG(bool, include_last_offset) = false

struct EmbeddingOptions {
  EmbeddingOptions(int64_t num_embeddings, int64_t embedding_dim)
      : num_embeddings_(num_embeddings), embedding_dim_(embedding_dim) {}
  TORCH_ARG(int64_t, num_embeddings);
  TORCH_ARG(int64_t, embedding_dim);
  PULLBACK_LOOKUP_ARGS;
  /// The table to start from.
  TORCH_ARG(Tensor, _weight);
};

struct EmbeddingBagOptions {
  EmbeddingBagOptions(int64_t num_embeddings, int64_t embedding_dim)
      : num_embeddings_(num_embeddings), embedding_dim_(embedding_dim) {}
  TORCH_ARG(int64_t, num_embeddings);
  TORCH_ARG(int64_t, embedding_dim);
  PULLBACK_BAG_ARGS;
  TORCH_ARG(Tensor, _weight);
};

struct EmbeddingFromPretrainedOptions {
  TORCH_ARG(bool, freeze) = true;
  PULLBACK_LOOKUP_ARGS;
};

struct EmbeddingBagFromPretrainedOptions {
  TORCH_ARG(bool, freeze) = true;
  PULLBACK_BAG_ARGS;
};

namespace functional {

struct EmbeddingFuncOptions {
  PULLBACK_LOOKUP_ARGS;
};

struct EmbeddingBagFuncOptions {
  TORCH_ARG(Tensor, offsets);
  TORCH_ARG(Tensor, per_sample_weights);
  PULLBACK_BAG_ARGS;
};

using pullback::one_hot;
/// The rows of `weight` that `input` names.
Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingFuncOptions& options = {});
/// Their sum, mean or maximum in each bag. The bags are the rows of a matrix, or start at `offsets` in a vector.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const EmbeddingBagFuncOptions& options = {});

}  // namespace functional

#undef PULLBACK_BAG_ARGS
#undef PULLBACK_LOOKUP_ARGS

/// Looks up rows of a table, `[num_embeddings, embedding_dim]`.
class EmbeddingImpl : public Cloneable<EmbeddingImpl> {
 public:
  PULLBACK_CONSTRUCTORS(EmbeddingImpl, EmbeddingOptions);
  void reset_parameters();
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  EmbeddingOptions options;
  Tensor weight;
};

/// The holder of EmbeddingImpl.
class Embedding : public ModuleHolder<EmbeddingImpl> {
 public:
  using ModuleHolder::ModuleHolder;
  /// Uses `embeddings` itself as the table.
  static Embedding from_pretrained(const Tensor& embeddings, const EmbeddingFromPretrainedOptions& options = {});
};

/// Looks up bags of rows, and gives the sum, mean or maximum of each.
class EmbeddingBagImpl : public Cloneable<EmbeddingBagImpl> {
 public:
  PULLBACK_CONSTRUCTORS(EmbeddingBagImpl, EmbeddingBagOptions);
  void reset_parameters();
  Tensor forward(Tensor input, Tensor offsets = {}, Tensor per_sample_weights = {});
  void pretty_print(std::ostream& stream) const override;

  EmbeddingBagOptions options;
  Tensor weight;
};

/// The holder of EmbeddingBagImpl.
class EmbeddingBag : public ModuleHolder<EmbeddingBagImpl> {
 public:
  using ModuleHolder::ModuleHolder;
  /// Uses `embeddings` itself as the table.
  static EmbeddingBag from_pretrained(const Tensor& embeddings, const EmbeddingBagFromPretrainedOptions& options = {});
};

}  // namespace pullback::nn
#pragma GCC visibility pop
