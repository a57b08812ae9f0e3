#include "pullback/train/nn/transformer.h"

#include <limits>

#include "nn/layer.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/train/nn/init.h"

namespace pullback::nn {
namespace {

using LayerOptions = TransformerEncoderLayerOptions;

MultiheadAttention make_attention(const LayerOptions& options) {
  return MultiheadAttention(MultiheadAttentionOptions(options.d_model(), options.nhead()).dropout(options.dropout()));
}

LayerNorm make_norm(int64_t features) { return LayerNorm(std::vector{features}); }

Tensor attend(MultiheadAttention& attention, const Tensor& queries, const Tensor& source, const Tensor& mask,
              const Tensor& padding) {
  return std::get<0>(attention->forward(queries, source, source, padding, /*need_weights=*/false, mask));
}

template <class Layer>
void add_feedforward(Layer& layer) {
  const LayerOptions& options = layer.options;
  layer.linear1 = layer.register_module("linear1", Linear(options.d_model(), options.dim_feedforward()));
  layer.dropout = layer.register_module("dropout", Dropout(options.dropout()));
  layer.linear2 = layer.register_module("linear2", Linear(options.dim_feedforward(), options.d_model()));
}

template <class Layer>
Tensor feedforward(Layer& layer, const Tensor& input) {
  return layer.linear2->forward(layer.dropout->forward(layer.options.activation()(layer.linear1->forward(input))));
}

Tensor add_and_norm(const Tensor& input, const Tensor& change, Dropout& dropout, LayerNorm& norm) {
  return norm->forward(input + dropout->forward(change));
}

/// Calls `reset_parameters` on the children that have weights.
void reset_children(const Module& layer) {
  for (const std::shared_ptr<Module>& child : layer.children()) {
    if (auto* attention = child->as<MultiheadAttention>()) attention->_reset_parameters();
    if (auto* linear = child->as<Linear>()) linear->reset_parameters();
    if (auto* norm = child->as<LayerNorm>()) norm->reset_parameters();
  }
}

template <class Stack>
void build_stack(Stack& stack, const Module& layer) {
  check_at_least("num_layers", stack.options.num_layers(), 0);
  stack.layers = stack.register_module("layers", ModuleList());
  for (int64_t i = 0; i < stack.options.num_layers(); ++i) stack.layers->push_back(layer.clone());
  stack.norm = stack.options.norm().clone();
  if (!stack.norm.is_empty()) stack.register_module("norm", stack.norm.ptr());
}

template <class Stack>
void reset_stack(Stack& stack) {
  for (const std::shared_ptr<Module>& layer : *stack.layers) reset_children(*layer);
  reset_children(stack);
}

}  // namespace

activation_t::activation_t(enumtype::kReLU) : function_(nullptr) {}
activation_t::activation_t(enumtype::kGELU) : function_(nullptr), is_gelu_(true) {}

Tensor activation_t::operator()(const Tensor& input) const {
  PULLBACK_FORWARD(function_ ? function_->apply_function(input) : is_gelu_ ? gelu(input) : relu(input));
}

LayerOptions::TransformerEncoderLayerOptions(int64_t d_model, int64_t nhead) : d_model_(d_model), nhead_(nhead) {}

// The layers

PULLBACK_DEFINE_CONSTRUCTOR(TransformerEncoderLayer);

void TransformerEncoderLayerImpl::reset() {
  PULLBACK_ENTRY();
  self_attn = register_module("self_attn", make_attention(options));
  add_feedforward(*this);
  norm1 = register_module("norm1", make_norm(options.d_model()));
  norm2 = register_module("norm2", make_norm(options.d_model()));
  dropout1 = register_module("dropout1", Dropout(options.dropout()));
  dropout2 = register_module("dropout2", Dropout(options.dropout()));
}

void TransformerEncoderLayerImpl::reset_parameters() { PULLBACK_FORWARD(reset_children(*this)); }

Tensor TransformerEncoderLayerImpl::forward(Tensor src, Tensor src_mask, Tensor src_key_padding_mask) {
  PULLBACK_CALL(src, src_mask, src_key_padding_mask);
  const Tensor attended =
      add_and_norm(src, attend(self_attn, src, src, src_mask, src_key_padding_mask), dropout1, norm1);
  return call.finish(add_and_norm(attended, feedforward(*this, attended), dropout2, norm2));
}

PULLBACK_DEFINE_CONSTRUCTOR(TransformerDecoderLayer);

void TransformerDecoderLayerImpl::reset() {
  PULLBACK_ENTRY();
  self_attn = register_module("self_attn", make_attention(options));
  multihead_attn = register_module("multihead_attn", make_attention(options));
  add_feedforward(*this);
  norm1 = register_module("norm1", make_norm(options.d_model()));
  norm2 = register_module("norm2", make_norm(options.d_model()));
  norm3 = register_module("norm3", make_norm(options.d_model()));
  dropout1 = register_module("dropout1", Dropout(options.dropout()));
  dropout2 = register_module("dropout2", Dropout(options.dropout()));
  dropout3 = register_module("dropout3", Dropout(options.dropout()));
}

void TransformerDecoderLayerImpl::reset_parameters() { PULLBACK_FORWARD(reset_children(*this)); }

Tensor TransformerDecoderLayerImpl::forward(Tensor tgt, Tensor memory, Tensor tgt_mask, Tensor memory_mask,
                                            Tensor tgt_key_padding_mask, Tensor memory_key_padding_mask) {
  PULLBACK_CALL(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask);
  Tensor x = add_and_norm(tgt, attend(self_attn, tgt, tgt, tgt_mask, tgt_key_padding_mask), dropout1, norm1);
  x = add_and_norm(x, attend(multihead_attn, x, memory, memory_mask, memory_key_padding_mask), dropout2, norm2);
  return call.finish(add_and_norm(x, feedforward(*this, x), dropout3, norm3));
}

// The stacks

TransformerEncoderOptions::TransformerEncoderOptions(TransformerEncoderLayer encoder_layer, int64_t num_layers)
    : encoder_layer_(std::move(encoder_layer)), num_layers_(num_layers) {}

TransformerEncoderOptions::TransformerEncoderOptions(const LayerOptions& layer_options, int64_t num_layers)
    : encoder_layer_(nullptr), num_layers_(num_layers) {
  PULLBACK_ENTRY();
  encoder_layer_ = TransformerEncoderLayer(layer_options);
}

PULLBACK_DEFINE_CONSTRUCTOR(TransformerEncoder);
void TransformerEncoderImpl::reset() { PULLBACK_FORWARD(build_stack(*this, *options.encoder_layer())); }
void TransformerEncoderImpl::reset_parameters() { PULLBACK_FORWARD(reset_stack(*this)); }

Tensor TransformerEncoderImpl::forward(Tensor src, Tensor src_mask, Tensor src_key_padding_mask) {
  PULLBACK_CALL(src, src_mask, src_key_padding_mask);
  for (size_t i = 0; i < layers->size(); ++i)
    src = layers->at<TransformerEncoderLayerImpl>(i).forward(src, src_mask, src_key_padding_mask);
  return call.finish(norm.is_empty() ? src : norm.forward(src));
}

TransformerDecoderOptions::TransformerDecoderOptions(TransformerDecoderLayer decoder_layer, int64_t num_layers)
    : decoder_layer_(std::move(decoder_layer)), num_layers_(num_layers) {}

TransformerDecoderOptions::TransformerDecoderOptions(const LayerOptions& layer_options, int64_t num_layers)
    : decoder_layer_(nullptr), num_layers_(num_layers) {
  PULLBACK_ENTRY();
  decoder_layer_ = TransformerDecoderLayer(layer_options);
}

PULLBACK_DEFINE_CONSTRUCTOR(TransformerDecoder);
void TransformerDecoderImpl::reset() { PULLBACK_FORWARD(build_stack(*this, *options.decoder_layer())); }
void TransformerDecoderImpl::reset_parameters() { PULLBACK_FORWARD(reset_stack(*this)); }

Tensor TransformerDecoderImpl::forward(Tensor tgt, Tensor memory, Tensor tgt_mask, Tensor memory_mask,
                                       Tensor tgt_key_padding_mask, Tensor memory_key_padding_mask) {
  PULLBACK_CALL(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask);
  for (size_t i = 0; i < layers->size(); ++i)
    tgt = layers->at<TransformerDecoderLayerImpl>(i).forward(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask,
                                                             memory_key_padding_mask);
  return call.finish(norm.is_empty() ? tgt : norm.forward(tgt));
}

// The whole

TransformerOptions::TransformerOptions() : TransformerOptions(512, 8) {}

TransformerOptions::TransformerOptions(int64_t d_model, int64_t nhead, int64_t num_encoder_layers,
                                       int64_t num_decoder_layers)
    : d_model_(d_model),
      nhead_(nhead),
      num_encoder_layers_(num_encoder_layers),
      num_decoder_layers_(num_decoder_layers) {}

PULLBACK_DEFINE_CONSTRUCTOR(Transformer);

void TransformerImpl::reset() {
  PULLBACK_ENTRY();
  const LayerOptions layer = LayerOptions(options.d_model(), options.nhead())
                                 .dim_feedforward(options.dim_feedforward())
                                 .dropout(options.dropout())
                                 .activation(options.activation());
  const AnyModule norm(make_norm(options.d_model()));
  encoder = options.custom_encoder().clone();
  if (encoder.is_empty())
    encoder = AnyModule(TransformerEncoder(TransformerEncoderOptions(layer, options.num_encoder_layers()).norm(norm)));
  decoder = options.custom_decoder().clone();
  if (decoder.is_empty())
    decoder = AnyModule(TransformerDecoder(TransformerDecoderOptions(layer, options.num_decoder_layers()).norm(norm)));
  register_module("encoder", encoder.ptr());
  register_module("decoder", decoder.ptr());
  reset_parameters();
}

void TransformerImpl::reset_parameters() {
  PULLBACK_ENTRY();
  for (const Tensor& parameter : parameters())
    if (parameter.dim() > 1) init::xavier_uniform_(parameter);
}

Tensor TransformerImpl::forward(Tensor src, Tensor tgt, Tensor src_mask, Tensor tgt_mask, Tensor memory_mask,
                                Tensor src_key_padding_mask, Tensor tgt_key_padding_mask,
                                Tensor memory_key_padding_mask) {
  PULLBACK_CALL(src, tgt, src_mask, tgt_mask, memory_mask, src_key_padding_mask, tgt_key_padding_mask,
                memory_key_padding_mask);
  const Tensor memory = encoder.forward(src, src_mask, src_key_padding_mask);
  return call.finish(
      decoder.forward(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask));
}

Tensor TransformerImpl::generate_square_subsequent_mask(int64_t size) {
  PULLBACK_OP("generate_square_subsequent_mask");
  return full({size, size}, -std::numeric_limits<double>::infinity()).triu(1);
}

}  // namespace pullback::nn
