#pragma once

/// \file
/// Pooling and unpooling in one to three dimensions, as modules and as functions.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

template <size_t D>
struct AvgPoolOptions {
  AvgPoolOptions(ExpandingArray<D> kernel_size) : kernel_size_(kernel_size), stride_(kernel_size) {}
  TORCH_ARG(ExpandingArray<D>, kernel_size);
  TORCH_ARG(ExpandingArray<D>, stride);
  TORCH_ARG(ExpandingArray<D>, padding) = 0;
  TORCH_ARG(bool, ceil_mode) = false;
  TORCH_ARG(bool, count_include_pad) = true;
  TORCH_ARG(std::optional<int64_t>, divisor_override);
};

template <size_t D>
struct MaxPoolOptions {
  MaxPoolOptions(ExpandingArray<D> kernel_size) : kernel_size_(kernel_size), stride_(kernel_size) {}
  TORCH_ARG(ExpandingArray<D>, kernel_size);
  TORCH_ARG(ExpandingArray<D>, stride);
  TORCH_ARG(ExpandingArray<D>, padding) = 0;
  TORCH_ARG(ExpandingArray<D>, dilation) = 1;
  TORCH_ARG(bool, ceil_mode) = false;
};

/// In two and three dimensions, a size of `std::nullopt` keeps the input's.
template <size_t D>
struct AdaptivePoolOptions {
  using output_size_t = std::conditional_t<D == 1, ExpandingArray<D>, ExpandingArrayWithOptionalElem<D>>;
  AdaptivePoolOptions(output_size_t output_size) : output_size_(output_size) {}
  TORCH_ARG(output_size_t, output_size);
};

template <size_t D>
struct MaxUnpoolOptions {
  MaxUnpoolOptions(ExpandingArray<D> kernel_size) : kernel_size_(kernel_size), stride_(kernel_size) {}
  TORCH_ARG(ExpandingArray<D>, kernel_size);
  TORCH_ARG(ExpandingArray<D>, stride);
  TORCH_ARG(ExpandingArray<D>, padding) = 0;
  TORCH_ARG(std::optional<std::vector<int64_t>>, output_size);
};

template <size_t D>
struct LPPoolOptions {
  LPPoolOptions(double norm_type, ExpandingArray<D> kernel_size)
      : norm_type_(norm_type), kernel_size_(kernel_size), stride_(kernel_size) {}
  TORCH_ARG(double, norm_type);
  TORCH_ARG(ExpandingArray<D>, kernel_size);
  TORCH_ARG(ExpandingArray<D>, stride);
  TORCH_ARG(bool, ceil_mode) = false;
};

/// Give one of `output_size` and `output_ratio`. `_random_samples`, [batch, channels, D] in [0, 1), fixes the windows.
template <size_t D>
struct FractionalMaxPoolOptions {
  using ExpandingArrayDouble = ExpandingArray<D, double>;
  FractionalMaxPoolOptions(ExpandingArray<D> kernel_size) : kernel_size_(kernel_size) {}
  TORCH_ARG(ExpandingArray<D>, kernel_size);
  TORCH_ARG(std::optional<ExpandingArray<D>>, output_size);
  TORCH_ARG(std::optional<ExpandingArrayDouble>, output_ratio);
  TORCH_ARG(Tensor, _random_samples);
};

// A pool's options, its function and its module. `Pool` and `pool` are such as MaxPool2d and max_pool2d.
#define PULLBACK_POOL_NAMES(Pool, Settings) \
  using Pool##Options = Settings;           \
  namespace functional {                    \
  using Pool##FuncOptions = Settings;       \
  }
#define PULLBACK_POOL(Pool, pool, Settings)                  \
  PULLBACK_POOL_NAMES(Pool, Settings)                        \
  namespace functional {                                     \
  Tensor pool(const Tensor& input, const Settings& options); \
  }                                                          \
  PULLBACK_LAYER(Pool, Settings)
// The same, and the forms that also return each maximum's position.
#define PULLBACK_MAX_POOL(Pool, pool, Settings)                                                 \
  PULLBACK_POOL_NAMES(Pool, Settings)                                                           \
  namespace functional {                                                                        \
  Tensor pool(const Tensor& input, const Settings& options);                                    \
  std::tuple<Tensor, Tensor> pool##_with_indices(const Tensor& input, const Settings& options); \
  }                                                                                             \
  PULLBACK_LAYER_WITH(Pool, Settings, Tensor forward(Tensor input);                             \
                      std::tuple<Tensor, Tensor> forward_with_indices(Tensor input))
#define PULLBACK_UNPOOL(Pool, pool, Settings)                                       \
  PULLBACK_POOL_NAMES(Pool, Settings)                                               \
  namespace functional {                                                            \
  Tensor pool(const Tensor& input, const Tensor& indices, const Settings& options); \
  }                                                                                 \
  PULLBACK_LAYER_WITH(Pool, Settings,                                               \
                      Tensor forward(Tensor input, Tensor indices,                  \
                                     const std::optional<std::vector<int64_t>>& output_size = std::nullopt))

PULLBACK_POOL(AvgPool1d, avg_pool1d, AvgPoolOptions<1>);
PULLBACK_POOL(AvgPool2d, avg_pool2d, AvgPoolOptions<2>);
PULLBACK_POOL(AvgPool3d, avg_pool3d, AvgPoolOptions<3>);
PULLBACK_POOL(AdaptiveAvgPool1d, adaptive_avg_pool1d, AdaptivePoolOptions<1>);
PULLBACK_POOL(AdaptiveAvgPool2d, adaptive_avg_pool2d, AdaptivePoolOptions<2>);
PULLBACK_POOL(AdaptiveAvgPool3d, adaptive_avg_pool3d, AdaptivePoolOptions<3>);
/// Each window's sum of powers, to the inverse power.
PULLBACK_POOL(LPPool1d, lp_pool1d, LPPoolOptions<1>);
PULLBACK_POOL(LPPool2d, lp_pool2d, LPPoolOptions<2>);
PULLBACK_POOL(LPPool3d, lp_pool3d, LPPoolOptions<3>);
PULLBACK_MAX_POOL(MaxPool1d, max_pool1d, MaxPoolOptions<1>);
PULLBACK_MAX_POOL(MaxPool2d, max_pool2d, MaxPoolOptions<2>);
PULLBACK_MAX_POOL(MaxPool3d, max_pool3d, MaxPoolOptions<3>);
PULLBACK_MAX_POOL(AdaptiveMaxPool1d, adaptive_max_pool1d, AdaptivePoolOptions<1>);
PULLBACK_MAX_POOL(AdaptiveMaxPool2d, adaptive_max_pool2d, AdaptivePoolOptions<2>);
PULLBACK_MAX_POOL(AdaptiveMaxPool3d, adaptive_max_pool3d, AdaptivePoolOptions<3>);
/// Max pools whose windows stand at random, nearly even steps.
PULLBACK_MAX_POOL(FractionalMaxPool2d, fractional_max_pool2d, FractionalMaxPoolOptions<2>);
PULLBACK_MAX_POOL(FractionalMaxPool3d, fractional_max_pool3d, FractionalMaxPoolOptions<3>);
/// Put a max pool's results back at their positions, among zeros.
PULLBACK_UNPOOL(MaxUnpool1d, max_unpool1d, MaxUnpoolOptions<1>);
PULLBACK_UNPOOL(MaxUnpool2d, max_unpool2d, MaxUnpoolOptions<2>);
PULLBACK_UNPOOL(MaxUnpool3d, max_unpool3d, MaxUnpoolOptions<3>);

#undef PULLBACK_UNPOOL
#undef PULLBACK_MAX_POOL
#undef PULLBACK_POOL
#undef PULLBACK_POOL_NAMES

}  // namespace pullback::nn
#pragma GCC visibility pop
