#pragma once

/// \file
/// Losses and distances. The formulas are in ops/losses.h and ops/normalization.h.

#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "pullback/ops/contractions.h"
#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

// The `reduction` option, and constructors from nothing and from its tag alone.
#define PULLBACK_REDUCTION(Options, ...)                                                                            \
 public:                                                                                                            \
  using reduction_t = enumtype::OneOf<enumtype::kNone, enumtype::kMean, enumtype::kSum __VA_OPT__(, ) __VA_ARGS__>; \
  Options() = default;                                                                                              \
  template <class Tag>                                                                                              \
  requires std::is_convertible_v<Tag, reduction_t> Options(Tag reduction) : reduction_(reduction) {}                \
  TORCH_ARG(reduction_t, reduction) = kMean

struct MSELossOptions {
  PULLBACK_REDUCTION(MSELossOptions);
};
using L1LossOptions = MSELossOptions;
using SoftMarginLossOptions = MSELossOptions;
using MultiLabelMarginLossOptions = MSELossOptions;

struct SmoothL1LossOptions {
  PULLBACK_REDUCTION(SmoothL1LossOptions);
  /// 1 unless given.
  TORCH_ARG(std::optional<double>, beta);
};

struct HuberLossOptions {
  PULLBACK_REDUCTION(HuberLossOptions);
  TORCH_ARG(double, delta) = 1;
};

struct KLDivLossOptions {
  /// `kBatchMean` divides the sum by the batch size, and so gives the mean divergence.
  PULLBACK_REDUCTION(KLDivLossOptions, enumtype::kBatchMean);
  TORCH_ARG(bool, log_target) = false;
};

struct PoissonNLLLossOptions {
  PULLBACK_REDUCTION(PoissonNLLLossOptions);
  TORCH_ARG(bool, log_input) = true;
  TORCH_ARG(bool, full) = false;
  TORCH_ARG(double, eps) = 1e-8;
};

struct NLLLossOptions {
  PULLBACK_REDUCTION(NLLLossOptions);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
};

struct CrossEntropyLossOptions {
  PULLBACK_REDUCTION(CrossEntropyLossOptions);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(double, label_smoothing) = 0;
};

struct BCELossOptions {
  PULLBACK_REDUCTION(BCELossOptions);
  TORCH_ARG(Tensor, weight);
};
using MultiLabelSoftMarginLossOptions = BCELossOptions;

struct BCEWithLogitsLossOptions {
  PULLBACK_REDUCTION(BCEWithLogitsLossOptions);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, pos_weight);
};

struct HingeEmbeddingLossOptions {
  PULLBACK_REDUCTION(HingeEmbeddingLossOptions);
  TORCH_ARG(double, margin) = 1;
};

struct MarginRankingLossOptions {
  PULLBACK_REDUCTION(MarginRankingLossOptions);
  TORCH_ARG(double, margin) = 0;
};
using CosineEmbeddingLossOptions = MarginRankingLossOptions;

struct MultiMarginLossOptions {
  PULLBACK_REDUCTION(MultiMarginLossOptions);
  TORCH_ARG(int64_t, p) = 1;
  TORCH_ARG(double, margin) = 1;
  TORCH_ARG(Tensor, weight);
};

struct TripletMarginLossOptions {
  PULLBACK_REDUCTION(TripletMarginLossOptions);
  TORCH_ARG(double, margin) = 1;
  TORCH_ARG(double, p) = 2;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(bool, swap) = false;
};

struct TripletMarginWithDistanceLossOptions {
  using distance_function_t = std::function<Tensor(const Tensor&, const Tensor&)>;
  PULLBACK_REDUCTION(TripletMarginWithDistanceLossOptions);
  /// `pairwise_distance` unless given.
  TORCH_ARG(std::optional<distance_function_t>, distance_function);
  TORCH_ARG(double, margin) = 1;
  TORCH_ARG(bool, swap) = false;
};

struct CTCLossOptions {
  PULLBACK_REDUCTION(CTCLossOptions);
  TORCH_ARG(int64_t, blank) = 0;
  TORCH_ARG(bool, zero_infinity) = false;
};

#undef PULLBACK_REDUCTION

struct CosineSimilarityOptions {
  TORCH_ARG(int64_t, dim) = 1;
  TORCH_ARG(double, eps) = 1e-8;
};

struct PairwiseDistanceOptions {
  TORCH_ARG(double, p) = 2;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(bool, keepdim) = false;
};

namespace functional {

using MSELossFuncOptions = MSELossOptions;
using L1LossFuncOptions = L1LossOptions;
using SmoothL1LossFuncOptions = SmoothL1LossOptions;
using HuberLossFuncOptions = HuberLossOptions;
using KLDivFuncOptions = KLDivLossOptions;
using PoissonNLLLossFuncOptions = PoissonNLLLossOptions;
using NLLLossFuncOptions = NLLLossOptions;
using CrossEntropyFuncOptions = CrossEntropyLossOptions;
using BinaryCrossEntropyFuncOptions = BCELossOptions;
using BinaryCrossEntropyWithLogitsFuncOptions = BCEWithLogitsLossOptions;
using SoftMarginLossFuncOptions = SoftMarginLossOptions;
using HingeEmbeddingLossFuncOptions = HingeEmbeddingLossOptions;
using MultiMarginLossFuncOptions = MultiMarginLossOptions;
using MultilabelMarginLossFuncOptions = MultiLabelMarginLossOptions;
using MultilabelSoftMarginLossFuncOptions = MultiLabelSoftMarginLossOptions;
using MarginRankingLossFuncOptions = MarginRankingLossOptions;
using CosineEmbeddingLossFuncOptions = CosineEmbeddingLossOptions;
using TripletMarginLossFuncOptions = TripletMarginLossOptions;
using TripletMarginWithDistanceLossFuncOptions = TripletMarginWithDistanceLossOptions;
using CTCLossFuncOptions = CTCLossOptions;
using CosineSimilarityFuncOptions = CosineSimilarityOptions;
using PairwiseDistanceFuncOptions = PairwiseDistanceOptions;

Tensor mse_loss(const Tensor& input, const Tensor& target, const MSELossFuncOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const L1LossFuncOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossFuncOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossFuncOptions& options, double beta);
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossFuncOptions& options = {});
Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivFuncOptions& options = {});
Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, const PoissonNLLLossFuncOptions& options = {});
Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossFuncOptions& options = {});
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyFuncOptions& options = {});
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyFuncOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsFuncOptions& options = {});
Tensor soft_margin_loss(const Tensor& input, const Tensor& target, const SoftMarginLossFuncOptions& options = {});
Tensor hinge_embedding_loss(const Tensor& input, const Tensor& target,
                            const HingeEmbeddingLossFuncOptions& options = {});
Tensor multi_margin_loss(const Tensor& input, const Tensor& target, const MultiMarginLossFuncOptions& options = {});
Tensor multilabel_margin_loss(const Tensor& input, const Tensor& target,
                              const MultilabelMarginLossFuncOptions& options = {});
/// `binary_cross_entropy_with_logits`, averaged over each sample's classes before the reduction.
Tensor multilabel_soft_margin_loss(const Tensor& input, const Tensor& target,
                                   const MultilabelSoftMarginLossFuncOptions& options = {});
Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           const MarginRankingLossFuncOptions& options = {});
Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const CosineEmbeddingLossFuncOptions& options = {});
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossFuncOptions& options = {});
Tensor triplet_margin_with_distance_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                                         const TripletMarginWithDistanceLossFuncOptions& options = {});
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossFuncOptions& options = {});

using pullback::pdist;
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityFuncOptions& options = {});
Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, const PairwiseDistanceFuncOptions& options = {});

}  // namespace functional

namespace detail {

/// Registers an option's tensor as a buffer, under a handle that is the module's own.
Tensor register_option(Module& module, const char* name, Tensor& option);

/// A loss whose `options.weight()` is a buffer, so that `to` and files reach it.
template <class Derived, class Options>
class WeightedLoss : public Cloneable<Derived> {
 public:
  explicit WeightedLoss(Options given = {}) : options(std::move(given)) { WeightedLoss::reset(); }
  void reset() override { register_option(*this, "weight", options.weight()); }

  Options options;

 protected:
  void visit_fields(Module::FieldVisitor visit) override { visit("weight", options.weight()); }
};

/// The same, but it reads its weights from fields, which programs assign to.
template <class Derived, class Options>
class LossWithFields : public Cloneable<Derived> {
 public:
  explicit LossWithFields(Options given = {}) : options(std::move(given)) { LossWithFields::reset(); }
  void reset() override {
    weight = register_option(*this, "weight", options.weight());
    if constexpr (requires { options.pos_weight(); })
      pos_weight = register_option(*this, "pos_weight", options.pos_weight());
  }

  Options options;
  Tensor weight;
  Tensor pos_weight;  ///< Of BCEWithLogitsLoss alone.

 protected:
  void visit_fields(Module::FieldVisitor visit) override {
    visit("weight", weight);
    visit("pos_weight", pos_weight);
  }
};

}  // namespace detail

#define PULLBACK_WEIGHTED_LOSS(Base, Name) \
  PULLBACK_LAYER_ON(Base, Name, Name##Options, Tensor forward(Tensor input, Tensor target))
PULLBACK_WEIGHTED_LOSS(LossWithFields, NLLLoss);
PULLBACK_WEIGHTED_LOSS(LossWithFields, CrossEntropyLoss);
PULLBACK_WEIGHTED_LOSS(WeightedLoss, BCELoss);
PULLBACK_WEIGHTED_LOSS(LossWithFields, BCEWithLogitsLoss);
PULLBACK_WEIGHTED_LOSS(WeightedLoss, MultiMarginLoss);
PULLBACK_WEIGHTED_LOSS(WeightedLoss, MultiLabelSoftMarginLoss);
#undef PULLBACK_WEIGHTED_LOSS

#define PULLBACK_LOSS(Name, ...) PULLBACK_LAYER_WITH(Name, Name##Options, Tensor forward(__VA_ARGS__))
PULLBACK_LOSS(MSELoss, Tensor input, Tensor target);
PULLBACK_LOSS(L1Loss, Tensor input, Tensor target);
PULLBACK_LOSS(SmoothL1Loss, Tensor input, Tensor target);
PULLBACK_LOSS(HuberLoss, Tensor input, Tensor target);
PULLBACK_LOSS(KLDivLoss, Tensor input, Tensor target);
PULLBACK_LOSS(PoissonNLLLoss, Tensor input, Tensor target);
PULLBACK_LOSS(SoftMarginLoss, Tensor input, Tensor target);
PULLBACK_LOSS(HingeEmbeddingLoss, Tensor input, Tensor target);
PULLBACK_LOSS(MultiLabelMarginLoss, Tensor input, Tensor target);
PULLBACK_LOSS(MarginRankingLoss, Tensor input1, Tensor input2, Tensor target);
PULLBACK_LOSS(CosineEmbeddingLoss, Tensor input1, Tensor input2, Tensor target);
PULLBACK_LOSS(TripletMarginLoss, Tensor anchor, Tensor positive, Tensor negative);
PULLBACK_LOSS(TripletMarginWithDistanceLoss, Tensor anchor, Tensor positive, Tensor negative);
PULLBACK_LOSS(CTCLoss, Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths);
PULLBACK_LOSS(CosineSimilarity, Tensor input1, Tensor input2);
PULLBACK_LOSS(PairwiseDistance, Tensor input1, Tensor input2);
#undef PULLBACK_LOSS

}  // namespace pullback::nn
#pragma GCC visibility pop
