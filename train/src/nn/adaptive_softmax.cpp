#include "pullback/train/nn/adaptive_softmax.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "nn/layer.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/shapes.h"

namespace pullback::nn {
namespace {

/// The log-probabilities within one cluster.
Tensor within_cluster(ModuleList& tail, int64_t cluster, const Tensor& input) {
  return tail->at<SequentialImpl>(cluster).forward(input).log_softmax(-1);
}

Tensor pick(const Tensor& scores, const Tensor& classes) { return scores.gather(1, classes.unsqueeze(1)).squeeze(1); }

}  // namespace

PULLBACK_DEFINE_CONSTRUCTOR(AdaptiveLogSoftmaxWithLoss);

void AdaptiveLogSoftmaxWithLossImpl::reset() {
  PULLBACK_OP("AdaptiveLogSoftmaxWithLoss");
  cutoffs = options.cutoffs();
  cutoffs.push_back(options.n_classes());
  PULLBACK_CHECK(cutoffs.size() > 1 && cutoffs[0] > 0 &&
                     std::adjacent_find(cutoffs.begin(), cutoffs.end(), std::greater_equal()) == cutoffs.end(),
                 ValueError, "cutoffs must increase, from above 0 to below n_classes, {}, but are {}.",
                 options.n_classes(), IntArrayRef(options.cutoffs()));
  PULLBACK_CHECK(options.div_value() > 0, ValueError, "div_value must be positive, but is {}.", options.div_value());
  shortlist_size = cutoffs[0];
  n_clusters = std::ssize(cutoffs) - 1;
  head_size = shortlist_size + n_clusters;
  const int64_t features = options.in_features();
  head = register_module("head", Linear(LinearOptions(features, head_size).bias(options.head_bias())));
  tail = register_module("tail", ModuleList());
  for (int64_t i = 0; i < n_clusters; ++i) {
    const double narrowed = static_cast<double>(features) / std::pow(options.div_value(), i + 1);
    const auto width = static_cast<int64_t>(std::min(narrowed, 0x1p62));
    tail->push_back(Sequential(Linear(LinearOptions(features, width).bias(false)),
                               Linear(LinearOptions(width, cutoffs[i + 1] - cutoffs[i]).bias(false))));
  }
}

void AdaptiveLogSoftmaxWithLossImpl::reset_parameters() {
  PULLBACK_ENTRY();
  for (const std::shared_ptr<Module>& module : modules())
    if (auto* layer = module->as<Linear>()) layer->reset_parameters();
}

ASMoutput AdaptiveLogSoftmaxWithLossImpl::forward(Tensor input, Tensor target) {
  PULLBACK_CALL(input, target);
  PULLBACK_OP("AdaptiveLogSoftmaxWithLoss", input, target);
  PULLBACK_CHECK((input.dim() == 1 || input.dim() == 2) && target.sizes() == input.sizes().slice(0, input.dim() - 1),
                 ShapeError, "the input must be [batch, features] and the target [batch], but they are {} and {}.",
                 input, target);
  const Tensor samples = input.dim() == 1 ? input.unsqueeze(0) : input, classes = target.flatten();
  const Tensor strays = classes.masked_select(classes.lt(0).logical_or(classes.ge(options.n_classes())));
  PULLBACK_CHECK(strays.numel() == 0, IndexError, "the target {} is out of range for {} classes.",
                 strays[0].item<int64_t>(), options.n_classes());

  const Tensor head_scores = head->forward(samples).log_softmax(1);
  Tensor head_classes = classes, output = head_scores.new_zeros(classes.sizes());
  for (int64_t i = 0; i < n_clusters; ++i) {
    const Tensor rows = classes.ge(cutoffs[i]).logical_and(classes.lt(cutoffs[i + 1])).nonzero().squeeze(1);
    if (rows.numel() == 0) continue;
    const Tensor scores = within_cluster(tail, i, samples.index_select(0, rows));
    output = output.index_copy(0, rows, pick(scores, classes.index_select(0, rows) - cutoffs[i]));
    head_classes = head_classes.index_fill(0, rows, shortlist_size + i);
  }
  output = call.finish((output + pick(head_scores, head_classes)).view(target.sizes()));
  return {output, -output.detach().mean().item<double>()};
}

Tensor AdaptiveLogSoftmaxWithLossImpl::log_prob(const Tensor& input) {
  PULLBACK_ENTRY();
  const Tensor head_scores = head->forward(input).log_softmax(-1);
  std::vector<Tensor> parts{head_scores.narrow(-1, 0, shortlist_size)};
  for (int64_t i = 0; i < n_clusters; ++i)
    parts.push_back(within_cluster(tail, i, input) + head_scores.narrow(-1, shortlist_size + i, 1));
  return cat(parts, -1);
}

Tensor AdaptiveLogSoftmaxWithLossImpl::predict(const Tensor& input) {
  PULLBACK_ENTRY();
  const NoGradGuard no_grad;
  // A cluster's classes share its probability, so none of them beats a frequent class that beats the cluster.
  const Tensor best = head->forward(input).argmax(-1);
  return best.lt(shortlist_size).all().item<bool>() ? best : log_prob(input).argmax(-1);
}

void AdaptiveLogSoftmaxWithLossImpl::pretty_print(std::ostream& stream) const {
  stream << "torch::nn::AdaptiveLogSoftmaxWithLoss";
}

}  // namespace pullback::nn
