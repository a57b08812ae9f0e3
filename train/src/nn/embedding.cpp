#include "pullback/train/nn/embedding.h"

#include "nn/layer.h"
#include "pullback/ops/factories.h"
#include "pullback/train/nn/init.h"

namespace pullback::nn {
namespace {

std::optional<int64_t> wrap_padding(std::optional<int64_t> index, int64_t rows) {
  if (!index) return index;
  PULLBACK_CHECK(*index >= -rows && *index < rows, IndexError, "padding_idx {} is out of range for a table of {} rows.",
                 *index, rows);
  return *index < 0 ? *index + rows : *index;
}

void check_table(const Tensor& weight) {
  PULLBACK_CHECK(weight.dim() == 2, ShapeError, "the table must be a matrix, [rows, features], but is {}.", weight);
}

/// Returns the padding row, after shrinking the rows that `input` names.
template <class Options>
std::optional<int64_t> prepare_lookup(const Tensor& input, const Tensor& weight, const Options& options) {
  check_table(weight);
  const std::optional<int64_t> padding = wrap_padding(options.padding_idx(), weight.size(0));
  if (options.max_norm()) embedding_renorm_(weight, input, *options.max_norm(), options.norm_type());
  return padding;
}

template <class Options>
Tensor look_up(const Tensor& input, const Tensor& weight, const Options& options) {
  PULLBACK_OP("embedding", or_cpu(input), weight);
  const int64_t padding = prepare_lookup(input, weight, options).value_or(-1);
  return embedding(weight, input, padding, options.scale_grad_by_freq(), options.sparse());
}

template <class Options>
Tensor look_up_bags(Tensor input, const Tensor& weight, Tensor offsets, Tensor scales, const Options& options) {
  PULLBACK_OP("embedding_bag", or_cpu(input), weight, maybe(scales));
  PULLBACK_CHECK(input.dim() == (offsets.defined() ? 1 : 2), ShapeError,
                 "the input must be a vector with offsets, or a matrix of bags without, but is {} {} offsets.", input,
                 offsets.defined() ? "with" : "without");
  PULLBACK_CHECK(!scales.defined() || scales.sizes() == input.sizes(), ShapeError,
                 "per_sample_weights, {}, must have the shape of the input, {}.", scales, input);
  const bool has_end = offsets.defined() && options.include_last_offset();
  if (!offsets.defined()) {
    offsets = arange(input.size(0), input.options()).mul_(input.size(1));
    input = input.flatten();
    if (scales.defined()) scales = scales.flatten();
  }
  const std::optional<int64_t> padding = prepare_lookup(input, weight, options);
  const int64_t mode = options.mode() == kSum ? 0 : options.mode() == kMean ? 1 : 2;
  return std::get<0>(embedding_bag(weight, input, offsets, options.scale_grad_by_freq(), mode, options.sparse(), scales,
                                   has_end, padding));
}

template <class Impl>
void reset_table(Impl& module) {
  auto& options = module.options;
  const Dims sizes{options.num_embeddings(), options.embedding_dim()};
  options.padding_idx(wrap_padding(options.padding_idx(), sizes[0]));
  if (!options._weight().defined()) {
    module.weight = add_parameter(module, "weight", sizes);
    return module.reset_parameters();
  }
  PULLBACK_CHECK(sizes == options._weight().sizes(), ShapeError, "_weight must be {}, but is {}.", sizes,
                 options._weight());
  // A clone starts out with the original's table, and needs a handle of its own.
  if (module.weight.defined()) options._weight(options._weight().detach());
  module.weight = module.register_parameter("weight", options._weight());
}

void fill_table(const Tensor& weight, std::optional<int64_t> padding) {
  init::normal_(weight);
  if (padding) weight.detach().select(0, *padding).zero_();
}

/// The options of a module that uses `table`.
template <class Options, class Given>
Options options_around(const Tensor& table, const Given& given) {
  check_table(table);
  return Options(table.size(0), table.size(1))
      ._weight(table)
      .padding_idx(given.padding_idx())
      .max_norm(given.max_norm())
      .norm_type(given.norm_type())
      .scale_grad_by_freq(given.scale_grad_by_freq())
      .sparse(given.sparse());
}

}  // namespace

Tensor functional::embedding(const Tensor& input, const Tensor& weight, const EmbeddingFuncOptions& options) {
  PULLBACK_FORWARD(look_up(input, weight, options));
}

Tensor functional::embedding_bag(const Tensor& input, const Tensor& weight, const EmbeddingBagFuncOptions& options) {
  PULLBACK_FORWARD(look_up_bags(input, weight, options.offsets(), options.per_sample_weights(), options));
}

// clang-format off
#define SIZES .field("num_embeddings", options.num_embeddings()).field("embedding_dim", options.embedding_dim())
#define PADDING_IDX .field_if(options.padding_idx().has_value(), "padding_idx", options.padding_idx())
#define LOOKUP                                                                  \
  .field_if(options.max_norm().has_value(), "max_norm", options.max_norm())     \
  .field_if(options.norm_type() != 2, "norm_type", options.norm_type())         \
  .flag("scale_grad_by_freq", options.scale_grad_by_freq()).flag("sparse", options.sparse())
PULLBACK_DEFINE_MODULE(Embedding, look_up(input, weight, options), SIZES PADDING_IDX LOOKUP);
PULLBACK_DEFINE_PRINT(EmbeddingBag, SIZES LOOKUP.field_if(options.mode() != kMean, "mode", options.mode())
                                    .flag("include_last_offset", options.include_last_offset()) PADDING_IDX);
// clang-format on

PULLBACK_DEFINE_CONSTRUCTOR(Embedding);
void EmbeddingImpl::reset() { PULLBACK_FORWARD(reset_table(*this)); }
void EmbeddingImpl::reset_parameters() { PULLBACK_FORWARD(fill_table(weight, options.padding_idx())); }

Embedding Embedding::from_pretrained(const Tensor& embeddings, const EmbeddingFromPretrainedOptions& options) {
  PULLBACK_OP("from_pretrained", embeddings);
  Embedding table(options_around<EmbeddingOptions>(embeddings, options));
  table->weight.set_requires_grad(!options.freeze());
  return table;
}

PULLBACK_DEFINE_CONSTRUCTOR(EmbeddingBag);
void EmbeddingBagImpl::reset() { PULLBACK_FORWARD(reset_table(*this)); }
void EmbeddingBagImpl::reset_parameters() { PULLBACK_FORWARD(fill_table(weight, options.padding_idx())); }

Tensor EmbeddingBagImpl::forward(Tensor input, Tensor offsets, Tensor per_sample_weights) {
  PULLBACK_CALL(input, offsets, per_sample_weights);
  return call.finish(look_up_bags(input, weight, offsets, per_sample_weights, options));
}

EmbeddingBag EmbeddingBag::from_pretrained(const Tensor& embeddings, const EmbeddingBagFromPretrainedOptions& options) {
  PULLBACK_OP("from_pretrained", embeddings);
  EmbeddingBag table(options_around<EmbeddingBagOptions>(embeddings, options)
                         .mode(options.mode())
                         .include_last_offset(options.include_last_offset()));
  table->weight.set_requires_grad(!options.freeze());
  return table;
}

}  // namespace pullback::nn
