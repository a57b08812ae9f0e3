#include "pullback/distributed/batch_norm.h"

#include <algorithm>

#include "group.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/normalize.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/reductions.h"
#include "pullback/ops/shapes.h"

namespace pullback::distributed {
namespace {

using Options = nn::functional::BatchNormFuncOptions;
using Kind = Collective::Kind;

enum Input : size_t { kInput, kWeight, kBias };

/// For each channel, in the shape `[1, C, 1, ...]`.
struct Moments {
  Tensor mean, variance;
  double count;
};

Dims all_but_channels(const Tensor& x) {
  Dims dims{0};
  for (int64_t dim = 2; dim < x.dim(); ++dim) dims.push_back(dim);
  return dims;
}

// The path keeps ranks from mixing the statistics of two layers.
Request request_of(Kind kind, const char* verb) {
  const std::string path = caller.module ? caller.module->path() : "";
  return {.kind = kind,
          .purpose = path.empty() ? message("{} a batch norm", verb) : message("{} the batch norm '{}'", verb, path)};
}

Moments own_moments(const Tensor& x) {
  const Dims others = all_but_channels(x);
  // An empty batch needs its history too: the other ranks' backward waits for this one.
  if (x.numel() == 0) return {x.sum(others, true), x.sum(others, true), 0};
  const auto [variance, mean] = var_mean(x, others, /*unbiased=*/false, /*keepdim=*/true);
  return {mean, variance, static_cast<double>(x.numel()) / static_cast<double>(x.size(1))};
}

// Means and variances are exchanged, since sums of squares would cancel where the mean is large.
Moments joint_moments(const Moments& own, const ProcessGroup& group) {
  const Tensor row = stack({own.mean, own.variance, full_like(own.mean, own.count)}, 1);
  const Tensor rows = run_recorded(group, request_of(Kind::AllGather, "runs"), row);
  const Tensor means = rows.select(1, 0), variances = rows.select(1, 1), counts = rows.select(1, 2).detach();
  const double count = counts.numel() == 0 ? 0 : counts.select(1, 0).sum().item<double>();
  const Tensor shares = counts.div(std::max(count, 1.0)), mean = means.mul(shares).sum(0, true);
  return {mean, variances.add(means.sub(mean).square()).mul(shares).sum(0, true), count};
}

// The input's gradient is `scale * (grad - mean(grad) - normal * mean(grad * normal))`, with means over all the ranks.
struct Backward {
  void operator()(const JointBackward& backward) const {
    GradMode::is_enabled() || backward.saved(0).numel() == 0 ? composite(backward) : fused(backward);
  }

  // `sums` has the bias's gradient and the weight's, which are this rank's sums of the same two terms.
  std::optional<Tensor> means_of(const Tensor& sums, const JointBackward& backward) const {
    if (backward.wants(kBias)) backward.set(kBias, sums[0]);
    if (backward.wants(kWeight)) backward.set(kWeight, sums[1]);
    if (!backward.wants(kInput)) return std::nullopt;
    return run_recorded(group, request_of(Kind::AllReduce, "goes backward through"), sums).div(count);
  }

  Tensor scale_of(const Tensor& variance, const Tensor& weight) const {
    const Tensor scale = variance.add(eps).rsqrt();
    return weight.defined() ? scale.mul(weight) : scale;
  }

  void fused(const JointBackward& backward) const {
    const Tensor &x = backward.saved(0), &weight = backward.saved(1), &statistics = backward.saved(2);
    Tensor grad = backward.grad_or_zeros();
    if (!grad.geometry().same_strides(x.geometry())) grad = allocate_like(x).copy_(grad);
    const Tensor sums = allocate_like(statistics);
    kernels::normalize_backward({kernels::Normalization::Batch, 0, eps, true}, kAbsentView, raw(sums[1]), raw(sums[0]),
                                raw(grad), raw(statistics), raw(x), raw(weight));
    const auto means = means_of(sums, backward);
    if (!means) return;
    // The two means' terms are linear in `normal`, and so a batch norm themselves.
    const Tensor scale = scale_of(statistics[1], weight), factors = means->mul(scale).neg();
    const Tensor terms = batch_norm(x, factors[1], factors[0], statistics[0], statistics[1], false, 0, eps, false);
    backward.set(kInput, terms.addcmul_(grad, scale.view(channel_sizes)));
  }

  // For derivatives of higher order the statistics need their history, so they are computed again.
  void composite(const JointBackward& backward) const {
    const Tensor &x = backward.saved(0), &weight = backward.saved(1), &statistics = backward.saved(2);
    const Moments joint = GradMode::is_enabled()
                              ? joint_moments(own_moments(x), group)
                              : Moments{statistics[0].view(channel_sizes), statistics[1].view(channel_sizes), count};
    const Tensor grad = backward.grad_or_zeros(), normal = x.sub(joint.mean).mul(scale_of(joint.variance, {}));
    const Dims others = all_but_channels(x);
    const auto means = means_of(stack({grad.sum(others), grad.mul(normal).sum(others)}), backward);
    if (!means) return;
    const Tensor slope = grad.sub((*means)[0].view(channel_sizes)).sub(normal.mul((*means)[1].view(channel_sizes)));
    backward.set(kInput, slope.mul(scale_of(joint.variance.flatten(), weight).view(channel_sizes)));
  }

  ProcessGroup group;
  Dims channel_sizes;
  double count, eps;
};

void check_arguments(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                     const Options& options) {
  PULLBACK_CHECK(input.dim() >= 2, ShapeError, "the input {} must be [N, C, ...].", input);
  PULLBACK_CHECK(input.is_floating_point(), TypeError, "the input must be floating, not {}.", input);
  PULLBACK_CHECK(running_mean.defined() == running_var.defined(), ValueError,
                 "running_mean is {} and running_var is {}. Pass both or neither.", running_mean, running_var);
  PULLBACK_CHECK(options.eps() >= 0, ValueError, "eps is {}. Pass zero or a small positive number.", options.eps());
  for (const Tensor& part : {options.weight(), options.bias(), running_mean, running_var})
    PULLBACK_CHECK(!part.defined() || (part.dim() == 1 && part.size(0) == input.size(1)), ShapeError,
                   "a {} tensor does not fit the {} channels of the input {}. Check the layer's number of features.",
                   part, input.size(1), input);
}

void update_running(const Tensor& running_mean, const Tensor& running_var, const Moments& joint, double momentum) {
  if (!running_mean.defined() || joint.count == 0) return;
  const Tensor unbiased = joint.variance.mul(joint.count / (joint.count - 1));
  running_mean.lerp_(joint.mean.flatten().type_as(running_mean), momentum);
  running_var.lerp_(unbiased.flatten().type_as(running_var), momentum);
}

}  // namespace

Tensor sync_batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                       const ProcessGroup& group, const Options& options) {
  PULLBACK_OP("sync_batch_norm", input, maybe(running_mean), maybe(running_var), maybe(options.weight()),
              maybe(options.bias()));
  if (!options.training() || is_alone(group))
    return nn::functional::batch_norm(input, running_mean, running_var, options);
  check_arguments(input, running_mean, running_var, options);

  const ScalarType result_dtype = input.scalar_type();
  const auto prepared = [dtype = compute_dtype(result_dtype)](const Tensor& tensor,
                                                              MemoryFormat format = MemoryFormat::Contiguous) {
    return tensor.defined() ? tensor.to(dtype).contiguous(format) : tensor;
  };
  const Tensor x = prepared(input, input.suggest_memory_format());
  const Tensor weight = prepared(options.weight()), bias = prepared(options.bias());
  Tensor output, statistics;
  Moments joint;
  {
    const NoGradGuard no_grad;
    joint = joint_moments(own_moments(x), group);
    PULLBACK_CHECK(
        joint.count != 1, ShapeError,
        "all the ranks together have a single value for each variance. Pass a larger batch, or call eval().");
    statistics = stack({joint.mean.flatten(), joint.variance.flatten()});
    output = batch_norm(x, weight, bias, statistics[0], statistics[1], false, 0, options.eps(), false);
    update_running(running_mean, running_var, joint, options.momentum());
  }
  if (records(x, weight, bias)) {
    record_joint("SyncBatchNormBackward", output, {x, weight, bias}, {x, weight, statistics},
                 Backward{group, joint.mean.sizes(), std::max(joint.count, 1.0), options.eps()});
    keep_in_order(output);
  }
  return output.to(result_dtype);
}

void synchronize_batch_norm(nn::Module& module, const ProcessGroup& group) {
  const nn::detail::BatchNormFunction function = [group](const Tensor& input, const Tensor& mean,
                                                         const Tensor& variance, const Options& options) {
    return sync_batch_norm(input, mean, variance, group, options);
  };
  module.apply([&](nn::Module& part) {
    if (auto* norm = part.as<nn::BatchNorm1d>()) norm->synchronized = function;
    if (auto* norm = part.as<nn::BatchNorm2d>()) norm->synchronized = function;
    if (auto* norm = part.as<nn::BatchNorm3d>()) norm->synchronized = function;
  });
}

}  // namespace pullback::distributed
