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

/// For each channel, in float64. The count stays on the device, so that the host need not wait for it.
struct Moments {
  Tensor mean, variance, count;
};

/// The rows of the statistics: the joint moments in the input's dtype, with what rounding left of the mean, which
/// matters where that dwarfs the deviations.
constexpr int64_t kMean = 0, kVariance = 1, kRemainder = 2;

Tensor statistics_of(const Moments& joint, ScalarType dtype) {
  const Tensor rounded = joint.mean.detach().to(dtype).to(kDouble);
  return stack({rounded, joint.variance, joint.mean.sub(rounded)}).to(dtype);
}

Tensor inverse_deviation(const Tensor& statistics, double eps) { return statistics[kVariance].add(eps).rsqrt(); }
Tensor weighted(const Tensor& scale, const Tensor& weight) { return weight.defined() ? scale.mul(weight) : scale; }

// A frozen batch norm knows only the rounded mean, so the remainder goes into its bias.
Tensor normalized(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& statistics, double eps) {
  const Tensor excess = weighted(inverse_deviation(statistics, eps), weight).mul(statistics[kRemainder]);
  return batch_norm(x, weight, bias.defined() ? bias.sub(excess) : excess.neg(), statistics[kMean],
                    statistics[kVariance], false, 0, eps, false);
}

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

int64_t population_of(const Tensor& x) { return x.numel() / std::max<int64_t>(x.size(1), 1); }

// Means and variances are exchanged, since sums of squares would cancel where the mean is large.
Moments joint_moments(const Tensor& x, const ProcessGroup& group) {
  const Dims others = all_but_channels(x);
  // An empty batch needs its history too: the other ranks' backward waits for this one.
  const Tensor own_mean = x.numel() == 0 ? x.sum(others, false, kDouble) : x.mean(others, false, kDouble);
  const Tensor own_variance = x.numel() == 0 ? own_mean : x.var(others, /*unbiased=*/false).to(kDouble);
  const Tensor row = stack({own_mean, own_variance, full_like(own_mean, population_of(x))}).unsqueeze(0);
  const Tensor rows = run_recorded(group, request_of(Kind::AllGather, "runs"), row);
  const Tensor means = rows.select(1, 0), variances = rows.select(1, 1), counts = rows.select(1, 2).detach();
  const Tensor count = counts.sum(0), shares = counts.div(count.clamp_min(1)), mean = means.mul(shares).sum(0);
  return {mean, variances.add(means.sub(mean).square()).mul(shares).sum(0), count};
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
    return run_recorded(group, request_of(Kind::AllReduce, "goes backward through"), sums).div(backward.saved(3));
  }

  static Tensor along_channels(const Tensor& values, const Tensor& x) {
    Dims sizes(x.dim(), 1);
    sizes[1] = x.size(1);
    return values.view(sizes);
  }

  void fused(const JointBackward& backward) const {
    const Tensor &x = backward.saved(0), &weight = backward.saved(1), &statistics = backward.saved(2);
    Tensor grad = backward.grad_or_zeros();
    if (!grad.geometry().same_strides(x.geometry())) grad = allocate_like(x).copy_(grad);
    const Tensor sums = statistics.new_empty({2, x.size(1)}), inverse = inverse_deviation(statistics, eps);
    kernels::normalize_backward({kernels::Normalization::Batch, 0, eps, true}, kAbsentView, raw(sums[1]), raw(sums[0]),
                                raw(grad), raw(statistics), raw(x), raw(weight));
    sums[1].addcmul_(sums[0], statistics[kRemainder].mul(inverse), -1);
    const auto means = means_of(sums, backward);
    if (!means) return;
    // The two means' terms are linear in `normal`, and so a batch norm themselves.
    const Tensor scale = weighted(inverse, weight), factors = means->mul(scale).neg();
    const Tensor terms = normalized(x, factors[1], factors[0], statistics, eps);
    backward.set(kInput, terms.addcmul_(grad, along_channels(scale, x)));
  }

  // For derivatives of higher order the statistics need their history, so they are computed again.
  void composite(const JointBackward& backward) const {
    const Tensor &x = backward.saved(0), &weight = backward.saved(1);
    const Tensor statistics =
        GradMode::is_enabled() ? statistics_of(joint_moments(x, group), x.scalar_type()) : backward.saved(2);
    const auto spread = [&](const Tensor& values) { return along_channels(values, x); };
    const Tensor grad = backward.grad_or_zeros(), inverse = inverse_deviation(statistics, eps);
    const Tensor normal = x.sub(spread(statistics[kMean])).sub(spread(statistics[kRemainder])).mul(spread(inverse));
    const Dims others = all_but_channels(x);
    const auto means = means_of(stack({grad.sum(others), grad.mul(normal).sum(others)}), backward);
    if (!means) return;
    const Tensor slope = grad.sub(spread((*means)[0])).sub(normal.mul(spread((*means)[1])));
    backward.set(kInput, slope.mul(spread(weighted(inverse, weight))));
  }

  ProcessGroup group;
  double eps;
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
  const Tensor unbiased = joint.variance.mul(joint.count).div(joint.count.sub(1));
  running_mean.lerp_(joint.mean.type_as(running_mean), momentum);
  running_var.lerp_(unbiased.type_as(running_var), momentum);
}

// Whether the ranks have any values. One that has several of its own need not wait to be told.
bool check_population(const Tensor& x, const Moments& joint) {
  const double at_least = population_of(x) > 1 || x.size(1) == 0 ? population_of(x) : joint.count[0].item<double>();
  PULLBACK_CHECK(at_least != 1, ShapeError,
                 "all the ranks together have a single value for each variance. Pass a larger batch, or call eval().");
  return at_least > 0;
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
  Tensor output, statistics, divisor;
  {
    const NoGradGuard no_grad;
    const Moments joint = joint_moments(x, group);
    const bool has_values = check_population(x, joint);
    statistics = statistics_of(joint, x.scalar_type());
    divisor = joint.count.clamp_min(1).to(x.scalar_type());
    output = normalized(x, weight, bias, statistics, options.eps());
    if (has_values && running_mean.defined()) update_running(running_mean, running_var, joint, options.momentum());
  }
  if (records(x, weight, bias)) {
    record_joint("SyncBatchNormBackward", output, {x, weight, bias}, {x, weight, statistics, divisor},
                 Backward{group, options.eps()});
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
