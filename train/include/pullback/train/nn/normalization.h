#pragma once

/// \file
/// Batch, instance, layer, RMS, group and local response normalisation. The formulas are in ops/normalization.h.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

struct BatchNormOptions {
  BatchNormOptions(int64_t num_features) : num_features_(num_features) {}
  TORCH_ARG(int64_t, num_features);
  TORCH_ARG(double, eps) = 1e-5;
  /// With `std::nullopt`, the running statistics are the plain average of all batches'.
  TORCH_ARG(std::optional<double>, momentum) = 0.1;
  TORCH_ARG(bool, affine) = true;
  TORCH_ARG(bool, track_running_stats) = true;
};

struct InstanceNormOptions {
  InstanceNormOptions(int64_t num_features) : num_features_(num_features) {}
  TORCH_ARG(int64_t, num_features);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(double, momentum) = 0.1;
  TORCH_ARG(bool, affine) = false;
  TORCH_ARG(bool, track_running_stats) = false;
};

struct LayerNormOptions {
  LayerNormOptions(std::vector<int64_t> normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(bool, elementwise_affine) = true;
};

struct RMSNormOptions {
  RMSNormOptions(std::vector<int64_t> normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  /// Unless set, the machine epsilon of the dtype that it computes in.
  TORCH_ARG(std::optional<double>, eps);
  TORCH_ARG(bool, elementwise_affine) = true;
};

struct GroupNormOptions {
  GroupNormOptions(int64_t num_groups, int64_t num_channels) : num_groups_(num_groups), num_channels_(num_channels) {}
  TORCH_ARG(int64_t, num_groups);
  TORCH_ARG(int64_t, num_channels);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(bool, affine) = true;
};

struct LocalResponseNormOptions {
  LocalResponseNormOptions(int64_t size) : size_(size) {}
  TORCH_ARG(int64_t, size);
  TORCH_ARG(double, alpha) = 1e-4;
  TORCH_ARG(double, beta) = 0.75;
  TORCH_ARG(double, k) = 1;
};
using CrossMapLRN2dOptions = LocalResponseNormOptions;

namespace functional {

using LocalResponseNormFuncOptions = LocalResponseNormOptions;

struct BatchNormFuncOptions {
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(bool, training) = false;
  TORCH_ARG(double, momentum) = 0.1;
  TORCH_ARG(double, eps) = 1e-5;
};

struct InstanceNormFuncOptions {
  TORCH_ARG(Tensor, running_mean);
  TORCH_ARG(Tensor, running_var);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(bool, use_input_stats) = true;
  TORCH_ARG(double, momentum) = 0.1;
  TORCH_ARG(double, eps) = 1e-5;
};

struct LayerNormFuncOptions {
  LayerNormFuncOptions(std::vector<int64_t> normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(double, eps) = 1e-5;
};

struct RMSNormFuncOptions {
  RMSNormFuncOptions(std::vector<int64_t> normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(std::optional<double>, eps);
};

struct GroupNormFuncOptions {
  GroupNormFuncOptions(int64_t num_groups) : num_groups_(num_groups) {}
  TORCH_ARG(int64_t, num_groups);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(double, eps) = 1e-5;
};

struct NormalizeFuncOptions {
  TORCH_ARG(double, p) = 2;
  TORCH_ARG(int64_t, dim) = 1;
  TORCH_ARG(double, eps) = 1e-12;
  TORCH_ARG(std::optional<Tensor>, out);
};

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormFuncOptions& options = {});
Tensor instance_norm(const Tensor& input, const InstanceNormFuncOptions& options = {});
Tensor layer_norm(const Tensor& input, const LayerNormFuncOptions& options);
Tensor rms_norm(const Tensor& input, const RMSNormFuncOptions& options);
Tensor group_norm(const Tensor& input, const GroupNormFuncOptions& options);
/// Divides by `(k + alpha * m) ^ beta`, where `m` is the mean square of `size` neighbouring channels.
Tensor local_response_norm(const Tensor& input, const LocalResponseNormFuncOptions& options);
/// Divides by the `p`-norm along `dim`, or by `eps` if that is larger.
Tensor normalize(const Tensor& input, const NormalizeFuncOptions& options = {});

}  // namespace functional

namespace detail {

/// Stands in for `functional::batch_norm`.
using BatchNormFunction = std::function<Tensor(const Tensor& input, const Tensor& running_mean,
                                               const Tensor& running_var, const functional::BatchNormFuncOptions&)>;

/// A normalisation with a scale, a shift and running statistics for each channel, each undefined if switched off.
template <class Derived, size_t D, class Options>
class ChannelNorm : public Cloneable<Derived> {
 public:
  [[gnu::always_inline]] ChannelNorm(const Options& given) : options(given) { ChannelNorm::reset(); }
  void reset() override;
  void reset_running_stats();
  void reset_parameters();
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  Options options;
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;
  /// What a batch norm calls in training, once `distributed::synchronize_batch_norm` has set it.
  BatchNormFunction synchronized;

 protected:
  void visit_fields(Module::FieldVisitor visit) override;
};

}  // namespace detail

#define PULLBACK_CHANNEL_NORM(Name, D, Settings)                           \
  using Name##Options = Settings;                                          \
  class Name##Impl : public detail::ChannelNorm<Name##Impl, D, Settings> { \
   public:                                                                 \
    using ChannelNorm::ChannelNorm;                                        \
  };                                                                       \
  using Name = ModuleHolder<Name##Impl>
PULLBACK_CHANNEL_NORM(BatchNorm1d, 1, BatchNormOptions);
PULLBACK_CHANNEL_NORM(BatchNorm2d, 2, BatchNormOptions);
PULLBACK_CHANNEL_NORM(BatchNorm3d, 3, BatchNormOptions);
PULLBACK_CHANNEL_NORM(InstanceNorm1d, 1, InstanceNormOptions);
PULLBACK_CHANNEL_NORM(InstanceNorm2d, 2, InstanceNormOptions);
PULLBACK_CHANNEL_NORM(InstanceNorm3d, 3, InstanceNormOptions);
#undef PULLBACK_CHANNEL_NORM

/// Standardises over the last dimensions, which have `normalized_shape`, and then scales and shifts each element.
class LayerNormImpl : public Cloneable<LayerNormImpl> {
 public:
  PULLBACK_CONSTRUCTORS(LayerNormImpl, LayerNormOptions);
  void reset_parameters();
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  LayerNormOptions options;
  Tensor weight;
  Tensor bias;
};
using LayerNorm = ModuleHolder<LayerNormImpl>;

/// Divides by the root mean square over the last dimensions, which have `normalized_shape`, and scales each element.
class RMSNormImpl : public Cloneable<RMSNormImpl> {
 public:
  PULLBACK_CONSTRUCTORS(RMSNormImpl, RMSNormOptions);
  void reset_parameters();
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  RMSNormOptions options;
  Tensor weight;
};
using RMSNorm = ModuleHolder<RMSNormImpl>;

/// Standardises each group of a sample's channels, and then scales and shifts each channel.
class GroupNormImpl : public Cloneable<GroupNormImpl> {
 public:
  PULLBACK_CONSTRUCTORS(GroupNormImpl, GroupNormOptions);
  void reset_parameters();
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  GroupNormOptions options;
  Tensor weight;
  Tensor bias;
};
using GroupNorm = ModuleHolder<GroupNormImpl>;

PULLBACK_LAYER(LocalResponseNorm, LocalResponseNormOptions);
PULLBACK_LAYER(CrossMapLRN2d, CrossMapLRN2dOptions);

}  // namespace pullback::nn
#pragma GCC visibility pop
