#pragma once

/// \file
/// Random numbers. An element depends on the generator's state and on its own row-major position, and never on strides
/// or threads. The in-place distributions, such as `uniform_`, are methods of `Tensor`.

#include <cstdint>
#include <optional>
#include <tuple>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Uniform in [0, 1).
Tensor rand(IntArrayRef sizes, TensorOptions options = {});
Tensor rand(IntArrayRef sizes, const std::optional<Generator>& generator, TensorOptions options = {});
Tensor rand_like(const Tensor& self, TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor rand_like(const Tensor& self, const std::optional<Generator>& generator, TensorOptions options = {},
                 std::optional<MemoryFormat> format = std::nullopt);

/// Standard normal.
Tensor randn(IntArrayRef sizes, TensorOptions options = {});
Tensor randn(IntArrayRef sizes, const std::optional<Generator>& generator, TensorOptions options = {});
Tensor randn_like(const Tensor& self, TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor randn_like(const Tensor& self, const std::optional<Generator>& generator, TensorOptions options = {},
                  std::optional<MemoryFormat> format = std::nullopt);

/// Whole numbers from `low`, or zero, up to but not including `high`.
Tensor randint(int64_t high, IntArrayRef sizes, TensorOptions options = kLong);
Tensor randint(int64_t high, IntArrayRef sizes, const std::optional<Generator>& generator,
               TensorOptions options = kLong);
Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, TensorOptions options = kLong);
Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const std::optional<Generator>& generator,
               TensorOptions options = kLong);
Tensor randint_like(const Tensor& self, int64_t high, TensorOptions options = {},
                    std::optional<MemoryFormat> format = std::nullopt);
Tensor randint_like(const Tensor& self, int64_t low, int64_t high, TensorOptions options = {},
                    std::optional<MemoryFormat> format = std::nullopt);
Tensor randint_like(const Tensor& self, int64_t high, const std::optional<Generator>& generator,
                    TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor randint_like(const Tensor& self, int64_t low, int64_t high, const std::optional<Generator>& generator,
                    TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);

/// 0 to n - 1 in random order.
Tensor randperm(int64_t n, TensorOptions options = kLong);
Tensor randperm(int64_t n, const std::optional<Generator>& generator, TensorOptions options = kLong);

/// Normal samples. A sample passes a zero gradient to its parameters; to train through one, write
/// `mean + deviation * randn_like(mean)`.
Tensor normal(const Tensor& mean, double deviation = 1, const std::optional<Generator>& generator = std::nullopt);
Tensor normal(double mean, const Tensor& deviation, const std::optional<Generator>& generator = std::nullopt);
Tensor normal(const Tensor& mean, const Tensor& deviation, const std::optional<Generator>& generator = std::nullopt);
Tensor normal(double mean, double deviation, IntArrayRef sizes,
              const std::optional<Generator>& generator = std::nullopt, TensorOptions options = {});

/// Ones with the given probabilities, else zeros. With a number, `self` gives only the shape and the dtype.
Tensor bernoulli(const Tensor& p, const std::optional<Generator>& generator = std::nullopt);
Tensor bernoulli(const Tensor& self, double p, const std::optional<Generator>& generator = std::nullopt);
PULLBACK_WITH_OUT(poisson, const Tensor& rates, const std::optional<Generator>& generator = std::nullopt);
/// Draws that have a first derivative by their concentrations, which must be positive: a gamma draw of rate one, a
/// Dirichlet draw along the last dimension, and a beta draw. None is zero, and neither of the last two is one.
PULLBACK_WITH_OUT(_standard_gamma, const Tensor& concentration,
                  const std::optional<Generator>& generator = std::nullopt);
PULLBACK_WITH_OUT(_sample_dirichlet, const Tensor& concentration,
                  const std::optional<Generator>& generator = std::nullopt);
Tensor _sample_beta(const Tensor& alpha, const Tensor& beta, const std::optional<Generator>& generator = std::nullopt);
/// The derivative of a gamma draw by its concentration.
Tensor _standard_gamma_grad(const Tensor& concentration, const Tensor& draw);
/// The successes in `trials` tries that each succeed with probability `p`. The two broadcast.
PULLBACK_WITH_OUT(binomial, const Tensor& trials, const Tensor& p,
                  const std::optional<Generator>& generator = std::nullopt);
/// Positions drawn in proportion to the weights in a vector, or in each row of a matrix.
PULLBACK_WITH_OUT(multinomial, const Tensor& weights, int64_t samples, bool replacement = false,
                  const std::optional<Generator>& generator = std::nullopt);

/// Samples written to `out`, which is resized if need be. Where there are `sizes`, it gives the dtype and the device.
Tensor& rand_out(const Tensor& out, IntArrayRef sizes, const std::optional<Generator>& generator = std::nullopt);
Tensor& randn_out(const Tensor& out, IntArrayRef sizes, const std::optional<Generator>& generator = std::nullopt);
Tensor& randint_out(const Tensor& out, int64_t high, IntArrayRef sizes,
                    const std::optional<Generator>& generator = std::nullopt);
Tensor& randint_out(const Tensor& out, int64_t low, int64_t high, IntArrayRef sizes,
                    const std::optional<Generator>& generator = std::nullopt);
Tensor& rand_like_out(const Tensor& out, const Tensor& self, std::optional<MemoryFormat> format = std::nullopt);
Tensor& randn_like_out(const Tensor& out, const Tensor& self, std::optional<MemoryFormat> format = std::nullopt);
Tensor& randperm_out(const Tensor& out, int64_t n, const std::optional<Generator>& generator = std::nullopt);
Tensor& normal_out(const Tensor& out, double mean, double deviation, IntArrayRef sizes,
                   const std::optional<Generator>& generator = std::nullopt);
Tensor& normal_out(const Tensor& out, const Tensor& mean, double deviation = 1,
                   const std::optional<Generator>& generator = std::nullopt);
Tensor& normal_out(const Tensor& out, double mean, const Tensor& deviation,
                   const std::optional<Generator>& generator = std::nullopt);
Tensor& normal_out(const Tensor& out, const Tensor& mean, const Tensor& deviation,
                   const std::optional<Generator>& generator = std::nullopt);
Tensor& bernoulli_out(const Tensor& out, const Tensor& p, const std::optional<Generator>& generator = std::nullopt);

/// In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).
Tensor dropout(const Tensor& input, double p, bool train);
Tensor& dropout_(const Tensor& input, double p, bool train);
/// The result, and the bool mask of the elements that were kept.
std::tuple<Tensor, Tensor> native_dropout(const Tensor& input, double p, std::optional<bool> train);
/// Drops whole channels of a `[batch, channel, ...]` tensor.
Tensor feature_dropout(const Tensor& input, double p, bool train);
Tensor& feature_dropout_(const Tensor& input, double p, bool train);
/// For SELU networks: keeps a zero mean and a unit variance.
Tensor alpha_dropout(const Tensor& input, double p, bool train);
Tensor& alpha_dropout_(const Tensor& input, double p, bool train);
Tensor feature_alpha_dropout(const Tensor& input, double p, bool train);
Tensor& feature_alpha_dropout_(const Tensor& input, double p, bool train);

}  // namespace pullback
#pragma GCC visibility pop
