#include "pullback/distributed/batch_norm.h"

#include "group.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/reductions.h"
#include "pullback/ops/shapes.h"

namespace pullback::distributed {
namespace {

using Options = nn::functional::BatchNormFuncOptions;

/// For each channel, in the shape `[1, C, 1, ...]`.
struct Moments {
  Tensor mean, variance;
  double count;
};

Moments own_moments(const Tensor& x) {
  Dims others{0};
  for (int64_t dim = 2; dim < x.dim(); ++dim) others.push_back(dim);
  // An empty batch needs its history too: the other ranks' backward waits for this one.
  if (x.numel() == 0) return {x.sum(others, true), x.sum(others, true), 0};
  const auto [variance, mean] = var_mean(x, others, /*unbiased=*/false, /*keepdim=*/true);
  return {mean, variance, static_cast<double>(x.numel()) / static_cast<double>(x.size(1))};
}

// Means and variances are exchanged, since sums of squares would cancel where the mean is large.
Moments joint_moments(const Moments& own, const ProcessGroup& group) {
  const std::string path = caller.module ? caller.module->path() : "";
  const Request request{.kind = Collective::Kind::AllGather,
                        .purpose = path.empty() ? "runs a batch norm" : message("runs the batch norm '{}'", path)};
  const Tensor row = stack({own.mean, own.variance, full_like(own.mean, own.count)}, 1);
  const Tensor rows = run_recorded(group, request, row);
  const Tensor means = rows.select(1, 0), variances = rows.select(1, 1), counts = rows.select(1, 2).detach();
  const double count = counts.numel() == 0 ? 0 : counts.select(1, 0).sum().item<double>();
  const Tensor shares = counts.div(std::max(count, 1.0)), mean = means.mul(shares).sum(0, true);
  return {mean, variances.add(means.sub(mean).square()).mul(shares).sum(0, true), count};
}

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
  const NoGradGuard no_grad;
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

  const ScalarType result_dtype = autocast_up(input).scalar_type();
  const Tensor x = input.to(compute_dtype(result_dtype));
  const Moments joint = joint_moments(own_moments(x), group);
  PULLBACK_CHECK(joint.count != 1, ShapeError,
                 "all the ranks together have a single value for each variance. Pass a larger batch, or call eval().");
  update_running(running_mean, running_var, joint, options.momentum());

  const auto by_channel = [&](const Tensor& parameter) { return parameter.type_as(x).view_as(joint.mean); };
  Tensor scale = joint.variance.add(options.eps()).rsqrt();
  if (options.weight().defined()) scale = scale.mul(by_channel(options.weight()));
  Tensor shift = joint.mean.mul(scale).neg();
  if (options.bias().defined()) shift = shift.add(by_channel(options.bias()));
  return x.mul(scale).add(shift).to(result_dtype);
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
