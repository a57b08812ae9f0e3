#pragma once

/// \file
/// The adaptive softmax, for very many classes.

#include <cstdint>
#include <utility>
#include <vector>

#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/linear.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

struct AdaptiveLogSoftmaxWithLossOptions {
  AdaptiveLogSoftmaxWithLossOptions(int64_t in_features, int64_t n_classes, std::vector<int64_t> cutoffs)
      : in_features_(in_features), n_classes_(n_classes), cutoffs_(std::move(cutoffs)) {}
  TORCH_ARG(int64_t, in_features);
  TORCH_ARG(int64_t, n_classes);
  /// The first class of each cluster, in increasing order.
  TORCH_ARG(std::vector<int64_t>, cutoffs);
  /// Each cluster is this many times narrower than the one before.
  TORCH_ARG(double, div_value) = 4;
  TORCH_ARG(bool, head_bias) = false;
};

/// What AdaptiveLogSoftmaxWithLoss returns.
struct ASMoutput {
  Tensor output;  ///< Each target's log-probability. Train on `-output.mean()`.
  double loss;    ///< That mean, as a number.
};

/// A softmax over very many classes, sorted from frequent to rare. The frequent ones are scored directly, and the
/// others in clusters, through narrower layers that only their own samples run.
class AdaptiveLogSoftmaxWithLossImpl : public Cloneable<AdaptiveLogSoftmaxWithLossImpl> {
 public:
  PULLBACK_CONSTRUCTORS(AdaptiveLogSoftmaxWithLossImpl, AdaptiveLogSoftmaxWithLossOptions);
  void reset_parameters();
  ASMoutput forward(Tensor input, Tensor target);
  /// Every class's log-probability, and the likeliest class.
  Tensor log_prob(const Tensor& input);
  Tensor predict(const Tensor& input);
  void pretty_print(std::ostream& stream) const override;

  AdaptiveLogSoftmaxWithLossOptions options;
  std::vector<int64_t> cutoffs;  ///< The options', and then `n_classes`.
  int64_t shortlist_size = 0;
  int64_t n_clusters = 0;
  int64_t head_size = 0;
  Linear head{nullptr};
  ModuleList tail{nullptr};
};
using AdaptiveLogSoftmaxWithLoss = ModuleHolder<AdaptiveLogSoftmaxWithLossImpl>;

}  // namespace pullback::nn
#pragma GCC visibility pop
