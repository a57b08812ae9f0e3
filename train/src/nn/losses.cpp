#include "pullback/train/nn/losses.h"

#include "nn/layer.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/losses.h"
#include "pullback/ops/normalization.h"

namespace pullback::nn {
namespace {

/// What the ops take. `kBatchMean` starts from the sum.
template <class Options>
int64_t reduction(const Options& options) {
  return options.reduction() == kNone   ? Reduction::None
         : options.reduction() == kMean ? Reduction::Mean
                                        : Reduction::Sum;
}

void check_same_shape(const Tensor& input, const Tensor& target) {
  PULLBACK_CHECK(input.sizes() == target.sizes(), ShapeError,
                 "the input, {}, and the target, {}, must have one shape. Use view_as or squeeze on one of them.",
                 input, target);
}

Tensor reduce(const Tensor& terms, int64_t how) {
  return how == Reduction::None ? terms : how == Reduction::Mean ? terms.mean() : terms.sum();
}

}  // namespace

namespace functional {

Tensor mse_loss(const Tensor& input, const Tensor& target, const MSELossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::mse_loss(input, target, reduction(options)));
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const L1LossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::l1_loss(input, target, reduction(options)));
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::smooth_l1_loss(input, target, reduction(options), options.beta().value_or(1)));
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossFuncOptions& options, double beta) {
  PULLBACK_OP("smooth_l1_loss", input, target);
  PULLBACK_CHECK(!options.beta(), ValueError, "beta is given twice, as {} and as {}. Give it once.", *options.beta(),
                 beta);
  return pullback::smooth_l1_loss(input, target, reduction(options), beta);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::huber_loss(input, target, reduction(options), options.delta()));
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivFuncOptions& options) {
  PULLBACK_OP("kl_div", input, target);
  const Tensor loss = pullback::kl_div(input, target, reduction(options), options.log_target());
  return options.reduction() == kBatchMean && input.dim() > 0 ? loss / input.size(0) : loss;
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, const PoissonNLLLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::poisson_nll_loss(input, target, options.log_input(), options.full(), options.eps(),
                                              reduction(options)));
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossFuncOptions& options) {
  PULLBACK_FORWARD(nll_loss_nd(input, target, options.weight(), reduction(options), options.ignore_index()));
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyFuncOptions& options) {
  PULLBACK_FORWARD(cross_entropy_loss(input, target, options.weight(), reduction(options), options.ignore_index(),
                                      options.label_smoothing()));
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyFuncOptions& options) {
  PULLBACK_OP("binary_cross_entropy", input, target);
  check_same_shape(input, target);
  return pullback::binary_cross_entropy(input, target, options.weight(), reduction(options));
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsFuncOptions& options) {
  PULLBACK_OP("binary_cross_entropy_with_logits", input, target);
  check_same_shape(input, target);
  return pullback::binary_cross_entropy_with_logits(input, target, options.weight(), options.pos_weight(),
                                                    reduction(options));
}

Tensor soft_margin_loss(const Tensor& input, const Tensor& target, const SoftMarginLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::soft_margin_loss(input, target, reduction(options)));
}

Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target, const HingeEmbeddingLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::hinge_embedding_loss(input, target, options.margin(), reduction(options)));
}

Tensor multi_margin_loss(const Tensor& input, const Tensor& target, const MultiMarginLossFuncOptions& options) {
  PULLBACK_FORWARD(
      pullback::multi_margin_loss(input, target, options.p(), options.margin(), options.weight(), reduction(options)));
}

Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target,
                              const MultilabelMarginLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::multilabel_margin_loss(input, target, reduction(options)));
}

Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target,
                                   const MultilabelSoftMarginLossFuncOptions& options) {
  PULLBACK_OP("multilabel_soft_margin_loss", input, target);
  const Tensor terms = binary_cross_entropy_with_logits(input, target.type_as(input),
                                                        BCEWithLogitsLossOptions(kNone).weight(options.weight()));
  return reduce(terms.mean(-1), reduction(options));
}

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           const MarginRankingLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::margin_ranking_loss(input1, input2, target, options.margin(), reduction(options)));
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const CosineEmbeddingLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::cosine_embedding_loss(input1, input2, target, options.margin(), reduction(options)));
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::triplet_margin_loss(anchor, positive, negative, options.margin(), options.p(),
                                                 options.eps(), options.swap(), reduction(options)));
}

Tensor triplet_margin_with_distance_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                                         const TripletMarginWithDistanceLossFuncOptions& options) {
  PULLBACK_ENTRY();
  const auto distance = [&](const Tensor& a, const Tensor& b) {
    if (!options.distance_function()) return pullback::pairwise_distance(a, b);
    const SiteScope users_code;
    return (*options.distance_function())(a, b);
  };
  const Tensor near = distance(anchor, positive);
  Tensor far = distance(anchor, negative);
  if (options.swap()) far = far.minimum(distance(positive, negative));
  return reduce((near - far + options.margin()).clamp_min(0), reduction(options));
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossFuncOptions& options) {
  PULLBACK_FORWARD(pullback::ctc_loss(log_probs, targets, input_lengths, target_lengths, options.blank(),
                                      reduction(options), options.zero_infinity()));
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityFuncOptions& options) {
  PULLBACK_FORWARD(pullback::cosine_similarity(x1, x2, options.dim(), options.eps()));
}

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, const PairwiseDistanceFuncOptions& options) {
  PULLBACK_FORWARD(pullback::pairwise_distance(x1, x2, options.p(), options.eps(), options.keepdim()));
}

}  // namespace functional

Tensor detail::register_option(Module& module, const char* name, Tensor& option) {
  if (option.defined() && !option.requires_grad()) option = option.detach();
  return module.register_buffer(name, option);
}

// A module's `forward` over two or three tensors, from its function and the options for it.
#define DEFINE_FORWARD2(Name, function, settings)                             \
  PULLBACK_LAYER_MEMBER(Tensor, Name)::forward(Tensor first, Tensor second) { \
    PULLBACK_CALL(first, second);                                             \
    return call.finish(functional::function(first, second, settings));        \
  }
#define DEFINE_FORWARD3(Name, function)                                                     \
  PULLBACK_LAYER_MEMBER(Tensor, Name)::forward(Tensor first, Tensor second, Tensor third) { \
    PULLBACK_CALL(first, second, third);                                                    \
    return call.finish(functional::function(first, second, third, options));                \
  }

DEFINE_FORWARD2(MSELoss, mse_loss, options)
DEFINE_FORWARD2(L1Loss, l1_loss, options)
DEFINE_FORWARD2(SmoothL1Loss, smooth_l1_loss, options)
DEFINE_FORWARD2(HuberLoss, huber_loss, options)
DEFINE_FORWARD2(KLDivLoss, kl_div, options)
DEFINE_FORWARD2(PoissonNLLLoss, poisson_nll_loss, options)
DEFINE_FORWARD2(SoftMarginLoss, soft_margin_loss, options)
DEFINE_FORWARD2(HingeEmbeddingLoss, hinge_embedding_loss, options)
DEFINE_FORWARD2(MultiLabelMarginLoss, multilabel_margin_loss, options)
DEFINE_FORWARD2(MultiLabelSoftMarginLoss, multilabel_soft_margin_loss, options)
DEFINE_FORWARD2(MultiMarginLoss, multi_margin_loss, options)
DEFINE_FORWARD2(BCELoss, binary_cross_entropy, options)
DEFINE_FORWARD2(CosineSimilarity, cosine_similarity, options)
DEFINE_FORWARD2(PairwiseDistance, pairwise_distance, options)
DEFINE_FORWARD2(NLLLoss, nll_loss, NLLLossOptions(options).weight(this->weight))
DEFINE_FORWARD2(CrossEntropyLoss, cross_entropy, CrossEntropyLossOptions(options).weight(this->weight))
DEFINE_FORWARD2(BCEWithLogitsLoss, binary_cross_entropy_with_logits,
                BCEWithLogitsLossOptions(options).weight(this->weight).pos_weight(this->pos_weight))
DEFINE_FORWARD3(MarginRankingLoss, margin_ranking_loss)
DEFINE_FORWARD3(CosineEmbeddingLoss, cosine_embedding_loss)
DEFINE_FORWARD3(TripletMarginLoss, triplet_margin_loss)
DEFINE_FORWARD3(TripletMarginWithDistanceLoss, triplet_margin_with_distance_loss)

PULLBACK_LAYER_MEMBER(Tensor, CTCLoss)::forward(Tensor log_probs, Tensor targets, Tensor input_lengths,
                                                Tensor target_lengths) {
  PULLBACK_CALL(log_probs, targets, input_lengths, target_lengths);
  return call.finish(functional::ctc_loss(log_probs, targets, input_lengths, target_lengths, options));
}

// clang-format off
PULLBACK_FINISH_LAYER(MSELoss);
PULLBACK_FINISH_LAYER(L1Loss);
PULLBACK_FINISH_LAYER(SmoothL1Loss);
PULLBACK_FINISH_LAYER(HuberLoss);
PULLBACK_FINISH_LAYER(KLDivLoss);
PULLBACK_FINISH_LAYER(PoissonNLLLoss);
PULLBACK_FINISH_LAYER(SoftMarginLoss);
PULLBACK_FINISH_LAYER(MultiLabelMarginLoss);
PULLBACK_FINISH_LAYER(MultiLabelSoftMarginLoss);
PULLBACK_FINISH_LAYER(BCELoss);
PULLBACK_FINISH_LAYER(BCEWithLogitsLoss);
PULLBACK_FINISH_LAYER(NLLLoss);
PULLBACK_FINISH_LAYER(CrossEntropyLoss);
PULLBACK_FINISH_LAYER(CTCLoss);
PULLBACK_FINISH_LAYER(HingeEmbeddingLoss, .field("margin", options.margin()));
PULLBACK_FINISH_LAYER(MarginRankingLoss, .field("margin", options.margin()));
PULLBACK_FINISH_LAYER(CosineEmbeddingLoss, .field("margin", options.margin()));
PULLBACK_FINISH_LAYER(MultiMarginLoss, .field("p", options.p()).field("margin", options.margin())
                                       .field("weight", options.weight()).field("reduction", options.reduction()));
PULLBACK_FINISH_LAYER(TripletMarginLoss, .field("margin", options.margin()).field("p", options.p())
                                         .field("eps", options.eps()).field("swap", options.swap()));
PULLBACK_FINISH_LAYER(TripletMarginWithDistanceLoss, .field("margin", options.margin()).field("swap", options.swap()));
PULLBACK_FINISH_LAYER(CosineSimilarity, .field("dim", options.dim()).field("eps", options.eps()));
PULLBACK_FINISH_LAYER(PairwiseDistance,
                      .field("p", options.p()).field("eps", options.eps()).field("keepdim", options.keepdim()));
// clang-format on

}  // namespace pullback::nn
