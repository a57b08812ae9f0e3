#include "pullback/ops/normalization.h"

#include <algorithm>
#include <limits>

#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/normalize.h"
#include "reductions/reduced_dims.h"

namespace pullback {
namespace {

using kernels::Normalization;
using OptionalTensor = std::optional<Tensor>;

enum Input : size_t { kInput, kWeight, kBias };

/// A shape for the input in which the elements that share a statistic differ along `dims`, and the parameters
/// broadcast.
struct Grouping {
  Dims sizes, dims, parameter_sizes;
};

Grouping grouping_of(Normalization how, const Tensor& x) {
  if (how.kind == Normalization::Batch) return {{x.size(0), x.size(1), -1}, {0, 2}, {-1, 1}};
  if (how.kind == Normalization::Group)
    return {{x.size(0), how.count, x.size(1) / how.count, -1}, {2, 3}, {how.count, -1, 1}};
  return {{-1, how.count}, {1}, {-1}};
}

/// The differentiable twin of the backward kernel.
void composite_backward(const JointBackward& backward, Normalization how, IntArrayRef parameter_sizes) {
  const Tensor &input = backward.saved(0), &weight = backward.saved(1), &statistics = backward.saved(2);
  const Grouping grouping = grouping_of(how, input);
  const auto mean = [&](const Tensor& t) { return t.mean(grouping.dims, true); };
  const auto summed = [&](const Tensor& t) {
    Dims sizes = grouping.parameter_sizes;
    const auto leading = static_cast<size_t>(t.dim()) - sizes.size();
    for (size_t i = 0; i < sizes.size(); ++i)
      if (sizes[i] < 0) sizes[i] = t.sizes()[leading + i];
    return t.sum_to_size(sizes).reshape(parameter_sizes);
  };
  const bool is_centred = how.kind != Normalization::Rms;
  const auto grouped = [&](const Tensor& t) { return in_dtype(t, statistics.scalar_type()).reshape(grouping.sizes); };
  const Tensor x = grouped(input), grad = grouped(backward.grad_or_zeros());
  const Tensor deviation = !is_centred ? x : how.frozen ? x.sub(statistics[0].unsqueeze(1)) : centred(x, grouping.dims);
  const Tensor scale = (how.frozen ? statistics[1].unsqueeze(1) : mean(deviation.square())).add(how.eps).rsqrt();
  const Tensor normal = deviation.mul(scale);
  if (backward.wants(kWeight)) backward.set(kWeight, summed(grad.mul(normal)));
  if (backward.wants(kBias)) backward.set(kBias, summed(grad));
  if (!backward.wants(kInput)) return;
  const Tensor weighted = weight.defined() ? grad.mul(weight.view(grouping.parameter_sizes)) : grad;
  Tensor slope = how.frozen ? weighted : weighted.sub(normal.mul(mean(weighted.mul(normal))));
  if (is_centred && !how.frozen) slope = slope.sub(mean(weighted));
  backward.set(kInput, in_dtype(slope.mul(scale), input.scalar_type()).reshape(input.sizes()));
}

void normalization_backward(const JointBackward& backward, Normalization how, IntArrayRef parameter_sizes) {
  const Tensor &x = backward.saved(0), &weight = backward.saved(1), &statistics = backward.saved(2);
  const bool empty = x.numel() == 0;
  if (GradMode::is_enabled() && !empty) return composite_backward(backward, how, parameter_sizes);
  Tensor results[3];
  for (const Input input : {kInput, kWeight, kBias}) {
    if (!backward.wants(input)) continue;
    results[input] =
        input == kInput ? allocate_like(x) : allocate(parameter_sizes, statistics.scalar_type(), x.device());
    backward.set(input, empty ? results[input].zero_() : results[input]);
  }
  if (empty) return;
  Tensor grad = backward.grad_or_zeros();
  if (!grad.geometry().same_strides(x.geometry())) grad = allocate_like(x).copy_(grad);
  kernels::normalize_backward(how, raw(results[kInput]), raw(results[kWeight]), raw(results[kBias]), raw(grad),
                              raw(statistics), raw(x), raw(weight));
}

/// A normalisation's arguments: checked, and in the dtype and layout that the kernel takes.
class Normalizer {
 public:
  Normalizer(const Tensor& input, MemoryFormat format, IntArrayRef parameter_sizes, const OptionalTensor& weight,
             const OptionalTensor& bias)
      : input_(input), parameter_sizes_(parameter_sizes) {
    check_floating(input);
    const ScalarType dtype = compute_dtype(input_.scalar_type());
    const auto prepared = [&](const Tensor& parameter, const char* role) {
      check_parameter(parameter, role);
      return parameter.defined() ? in_dtype(parameter, dtype).contiguous() : parameter;
    };
    weight_ = prepared(or_undefined(weight), "weight"), bias_ = prepared(or_undefined(bias), "bias");
    x_ = in_dtype(input_, kernels::stored_dtype(input_.scalar_type(), input_.device())).contiguous(format);
  }

  void check_parameter(const Tensor& parameter, const char* role) const {
    if (!parameter.defined()) return;
    PULLBACK_CHECK(
        parameter_sizes_ == parameter.sizes(), ShapeError,
        "the {} {} does not fit the input {}, which needs the shape {}. Check the layer's number of features.", role,
        parameter, input_, parameter_sizes_);
    PULLBACK_CHECK(compute_dtype(parameter.scalar_type()) == compute_dtype(input_.scalar_type()), TypeError,
                   "the {} is {} and the input is {}. Convert one of them with .to().", role, parameter, input_);
  }

  Tensor new_statistics(int64_t count, int64_t rows = 3) const {
    return allocate({rows, count}, compute_dtype(x_.scalar_type()), x_.device());
  }

  Tensor run(const char* name, Normalization how, const Tensor& statistics) const {
    PULLBACK_CHECK(how.eps >= 0, ValueError, "eps is {}. Pass zero or a small positive number.", how.eps);
    Tensor out = allocate_like(x_);
    const auto run = [&](const auto& kernel) {
      kernel(how, raw(out), raw(statistics), raw(x_), raw(weight_), raw(bias_));
    };
    if (x_.numel() > 0) how.frozen ? run(kernels::normalize_frozen) : run(kernels::normalize);
    if (records(x_, weight_, bias_))
      record_joint(name, out, {x_, weight_, bias_}, {x_, weight_, statistics},
                   [how, sizes = parameter_sizes_](const JointBackward& backward) {
                     normalization_backward(backward, how, sizes);
                   });
    return in_dtype(out, input_.scalar_type());
  }

 private:
  Tensor input_, x_, weight_, bias_;
  Dims parameter_sizes_;
};

int64_t channels_of(const Tensor& input) {
  PULLBACK_CHECK(input.dim() >= 2, ShapeError,
                 "the input {} must be [N, C, ...]. Add a batch dimension with unsqueeze(0).", input);
  return input.size(1);
}

/// A running mean and variance, of which there may be none.
struct Running {
  Running(const Normalizer& normalizer, const OptionalTensor& running_mean, const OptionalTensor& running_var,
          bool updated)
      : mean(or_undefined(running_mean)), variance(or_undefined(running_var)) {
    PULLBACK_CHECK(mean.defined() == variance.defined(), ValueError,
                   "running_mean is {} and running_var is {}. Pass both or neither.", mean, variance);
    PULLBACK_CHECK(updated || mean.defined(), ValueError,
                   "there are no running statistics to normalise with. Pass running_mean and running_var, or use the "
                   "input's own by training.");
    normalizer.check_parameter(mean, "running_mean"), normalizer.check_parameter(variance, "running_var");
    PULLBACK_CHECK(
        !records(mean, variance), AutogradError,
        "running statistics have no gradient, but these require one. Detach them, or register them as buffers.");
    if (!updated || !mean.defined()) return;
    for (const Tensor* statistic : {&mean, &variance})
      PULLBACK_CHECK(
          !statistic->geometry().repeats_elements() && (!statistic->is_inference() || InferenceMode::is_enabled()),
          ValueError,
          "the running statistic {} cannot be updated: it is expanded, or was made in inference mode. Pass a clone.",
          *statistic);
  }

  /// `statistics` starts with the channels' means and variances, of `population` elements each.
  void update(const Tensor& statistics, int64_t population, double momentum) const {
    if (!mean.defined() || population == 0) return;
    const NoGradGuard no_grad;
    const double unbiasing = static_cast<double>(population) / static_cast<double>(population - 1);
    mean.lerp_(in_dtype(statistics[0], mean.scalar_type()), momentum);
    variance.lerp_(in_dtype(statistics[1].mul(unbiasing), variance.scalar_type()), momentum);
  }

  const Tensor &mean, &variance;
};

/// Normalises with a copy of the running statistics, which may change before backward.
Tensor normalize_frozen(const Normalizer& normalizer, const Running& running, double eps) {
  const Tensor statistics = normalizer.new_statistics(running.mean.numel(), 2);
  {
    const NoGradGuard no_grad;
    statistics[0].copy_(running.mean), statistics[1].copy_(running.variance);
  }
  return normalizer.run("NativeBatchNormBackward0", {Normalization::Batch, 0, eps, true}, statistics);
}

int64_t population_of(const Tensor& input, int64_t statistics) {
  const int64_t population = input.numel() / std::max<int64_t>(statistics, 1);
  PULLBACK_CHECK(population != 1, ShapeError,
                 "the input {} has a single value for each variance. Pass a larger batch or image, or call eval().",
                 input);
  return population;
}

Tensor normalize_rows(const char* name, Normalization::Kind kind, const Tensor& input, IntArrayRef shape,
                      const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  const IntArrayRef sizes = input.sizes();
  PULLBACK_CHECK(
      !shape.empty() && shape.size() <= sizes.size() && sizes.slice(sizes.size() - shape.size()) == shape, ShapeError,
      "the input {} does not end with the normalized shape {}. Pass the sizes of its last dimensions.", input, shape);
  const Normalizer normalizer(autocast_up(input), MemoryFormat::Contiguous, shape, weight, bias);
  const int64_t length = checked_numel(shape);
  return normalizer.run(name, {kind, length, eps},
                        normalizer.new_statistics(input.numel() / std::max<int64_t>(length, 1)));
}

}  // namespace

Tensor batch_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                  const OptionalTensor& running_mean, const OptionalTensor& running_var, bool training, double momentum,
                  double eps, bool) {
  PULLBACK_OP("batch_norm", input, weight, bias, running_mean, running_var);
  const int64_t channels = channels_of(input);
  const MemoryFormat format =
      input.is_non_overlapping_and_dense() ? input.suggest_memory_format() : MemoryFormat::Contiguous;
  const Normalizer normalizer(input, format, channels, weight, bias);
  const Running running(normalizer, running_mean, running_var, training);
  if (!training) return normalize_frozen(normalizer, running, eps);
  const int64_t population = population_of(input, channels);
  const Tensor statistics = normalizer.new_statistics(channels);
  Tensor out = normalizer.run("NativeBatchNormBackward0", {Normalization::Batch, 0, eps}, statistics);
  running.update(statistics, population, momentum);
  return out;
}

Tensor instance_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                     const OptionalTensor& running_mean, const OptionalTensor& running_var, bool use_input_stats,
                     double momentum, double eps, bool) {
  PULLBACK_OP("instance_norm", input, weight, bias, running_mean, running_var);
  const int64_t channels = channels_of(input), samples = input.size(0);
  const Normalizer normalizer(input, MemoryFormat::Contiguous, channels, weight, bias);
  const Running running(normalizer, running_mean, running_var, use_input_stats);
  if (!use_input_stats) return normalize_frozen(normalizer, running, eps);
  const int64_t population = population_of(input, samples * channels);
  const Tensor statistics = normalizer.new_statistics(samples * channels);
  Tensor out = normalizer.run("NativeGroupNormBackward0", {Normalization::Group, channels, eps}, statistics);
  if (running.mean.defined()) running.update(statistics.view({3, samples, channels}).mean(1), population, momentum);
  return out;
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const OptionalTensor& weight, const OptionalTensor& bias,
                  double eps, bool) {
  PULLBACK_OP("group_norm", input, weight, bias);
  const int64_t channels = channels_of(input);
  PULLBACK_CHECK(num_groups > 0 && channels % num_groups == 0, ValueError,
                 "the {} channels of the input {} cannot be split into {} equal groups. Pass a divisor of {}.",
                 channels, input, num_groups, channels);
  const Normalizer normalizer(autocast_up(input), input.suggest_memory_format(), channels, weight, bias);
  return normalizer.run("NativeGroupNormBackward0", {Normalization::Group, num_groups, eps},
                        normalizer.new_statistics(input.numel() > 0 ? input.size(0) * num_groups : 0));
}

Tensor layer_norm(const Tensor& input, IntArrayRef normalized_shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps, bool) {
  PULLBACK_OP("layer_norm", input, weight, bias);
  return normalize_rows("NativeLayerNormBackward0", Normalization::Layer, input, normalized_shape, weight, bias, eps);
}

Tensor rms_norm(const Tensor& input, IntArrayRef normalized_shape, const OptionalTensor& weight,
                std::optional<double> eps) {
  PULLBACK_OP("rms_norm", input, weight);
  const double epsilon =
      input.scalar_type() == kDouble ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return normalize_rows("FusedRmsNormBackward0", Normalization::Rms, input, normalized_shape, weight, {},
                        eps.value_or(epsilon));
}

}  // namespace pullback
