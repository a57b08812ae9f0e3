#pragma once

/// \file
/// The transformer of "Attention Is All You Need", which normalises after each residual sum. Sequences and masks are as
/// for MultiheadAttention.

#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

#include "pullback/train/nn/attention.h"
#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/dropout.h"
#include "pullback/train/nn/normalization.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

/// `kReLU`, `kGELU` or a function.
class activation_t {
 public:
  activation_t(enumtype::kReLU);
  activation_t(enumtype::kGELU);
  template <class Function>
  requires(!std::is_same_v<Function, activation_t> && std::is_invocable_r_v<Tensor, Function&, const Tensor&>)
      activation_t(Function function)
      : function_(std::move(function)) {}

  Tensor operator()(const Tensor& input) const;

 private:
  Functional function_;  // Empty for a tag.
  bool is_gelu_ = false;
};

struct TransformerEncoderLayerOptions {
  TransformerEncoderLayerOptions(int64_t d_model, int64_t nhead);
  TORCH_ARG(int64_t, d_model);
  TORCH_ARG(int64_t, nhead);
  TORCH_ARG(int64_t, dim_feedforward) = 2048;
  TORCH_ARG(double, dropout) = 0.1;
  TORCH_ARG(activation_t, activation) = kReLU;
};
using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;

/// Self-attention, and then a feed-forward network.
class TransformerEncoderLayerImpl : public Cloneable<TransformerEncoderLayerImpl> {
 public:
  PULLBACK_CONSTRUCTORS(TransformerEncoderLayerImpl, TransformerEncoderLayerOptions);
  void reset_parameters();
  Tensor forward(Tensor src, Tensor src_mask = {}, Tensor src_key_padding_mask = {});

  TransformerEncoderLayerOptions options;
  MultiheadAttention self_attn{nullptr};
  Linear linear1{nullptr}, linear2{nullptr};
  LayerNorm norm1{nullptr}, norm2{nullptr};
  Dropout dropout{nullptr}, dropout1{nullptr}, dropout2{nullptr};
};
using TransformerEncoderLayer = ModuleHolder<TransformerEncoderLayerImpl>;

/// Self-attention, attention to `memory`, and then a feed-forward network.
class TransformerDecoderLayerImpl : public Cloneable<TransformerDecoderLayerImpl> {
 public:
  PULLBACK_CONSTRUCTORS(TransformerDecoderLayerImpl, TransformerDecoderLayerOptions);
  void reset_parameters();
  Tensor forward(Tensor tgt, Tensor memory, Tensor tgt_mask = {}, Tensor memory_mask = {},
                 Tensor tgt_key_padding_mask = {}, Tensor memory_key_padding_mask = {});

  TransformerDecoderLayerOptions options;
  MultiheadAttention self_attn{nullptr}, multihead_attn{nullptr};
  Linear linear1{nullptr}, linear2{nullptr};
  LayerNorm norm1{nullptr}, norm2{nullptr}, norm3{nullptr};
  Dropout dropout{nullptr}, dropout1{nullptr}, dropout2{nullptr}, dropout3{nullptr};
};
using TransformerDecoderLayer = ModuleHolder<TransformerDecoderLayerImpl>;

/// A stack of `num_layers` clones of one layer, which all start with its weights, and then a clone of `norm` if given.
struct TransformerEncoderOptions {
  TransformerEncoderOptions(TransformerEncoderLayer encoder_layer, int64_t num_layers);
  TransformerEncoderOptions(const TransformerEncoderLayerOptions& layer_options, int64_t num_layers);
  TORCH_ARG(TransformerEncoderLayer, encoder_layer);
  TORCH_ARG(int64_t, num_layers);
  TORCH_ARG(AnyModule, norm);
};

/// As TransformerEncoderOptions, for decoder layers.
struct TransformerDecoderOptions {
  TransformerDecoderOptions(TransformerDecoderLayer decoder_layer, int64_t num_layers);
  TransformerDecoderOptions(const TransformerDecoderLayerOptions& layer_options, int64_t num_layers);
  TORCH_ARG(TransformerDecoderLayer, decoder_layer);
  TORCH_ARG(int64_t, num_layers);
  TORCH_ARG(AnyModule, norm);
};

/// Runs encoder layers in order.
class TransformerEncoderImpl : public Cloneable<TransformerEncoderImpl> {
 public:
  PULLBACK_CONSTRUCTORS(TransformerEncoderImpl, TransformerEncoderOptions);
  /// Gives every layer weights of its own.
  void reset_parameters();
  Tensor forward(Tensor src, Tensor src_mask = {}, Tensor src_key_padding_mask = {});

  TransformerEncoderOptions options;
  ModuleList layers{nullptr};
  AnyModule norm;
};
using TransformerEncoder = ModuleHolder<TransformerEncoderImpl>;

/// Runs decoder layers in order, all on the same `memory`.
class TransformerDecoderImpl : public Cloneable<TransformerDecoderImpl> {
 public:
  PULLBACK_CONSTRUCTORS(TransformerDecoderImpl, TransformerDecoderOptions);
  void reset_parameters();
  Tensor forward(Tensor tgt, Tensor memory, Tensor tgt_mask = {}, Tensor memory_mask = {},
                 Tensor tgt_key_padding_mask = {}, Tensor memory_key_padding_mask = {});

  TransformerDecoderOptions options;
  ModuleList layers{nullptr};
  AnyModule norm;
};
using TransformerDecoder = ModuleHolder<TransformerDecoderImpl>;

struct TransformerOptions {
  TransformerOptions();
  TransformerOptions(int64_t d_model, int64_t nhead, int64_t num_encoder_layers = 6, int64_t num_decoder_layers = 6);
  TORCH_ARG(int64_t, d_model);
  TORCH_ARG(int64_t, nhead);
  TORCH_ARG(int64_t, num_encoder_layers);
  TORCH_ARG(int64_t, num_decoder_layers);
  TORCH_ARG(int64_t, dim_feedforward) = 2048;
  TORCH_ARG(double, dropout) = 0.1;
  TORCH_ARG(activation_t, activation) = kReLU;
  /// Cloned in place of the usual stacks, and called with the same arguments.
  TORCH_ARG(AnyModule, custom_encoder);
  TORCH_ARG(AnyModule, custom_decoder);
};

/// An encoder of `src`, and a decoder of `tgt` that attends to its result.
class TransformerImpl : public Cloneable<TransformerImpl> {
 public:
  PULLBACK_CONSTRUCTORS(TransformerImpl, TransformerOptions);
  void reset_parameters();
  Tensor forward(Tensor src, Tensor tgt, Tensor src_mask = {}, Tensor tgt_mask = {}, Tensor memory_mask = {},
                 Tensor src_key_padding_mask = {}, Tensor tgt_key_padding_mask = {},
                 Tensor memory_key_padding_mask = {});
  /// The mask that hides later positions: minus infinity above the diagonal, and zero elsewhere.
  static Tensor generate_square_subsequent_mask(int64_t size);

  TransformerOptions options;
  AnyModule encoder;
  AnyModule decoder;
};
using Transformer = ModuleHolder<TransformerImpl>;

}  // namespace pullback::nn
#pragma GCC visibility pop
