#pragma once

/// \file
/// Activations, as modules and as functions. The formulas are in ops/activations.h and ops/softmax.h.

#include <cstdint>
#include <optional>
#include <string>

#include "pullback/ops/activations.h"
#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

struct ReLUOptions {
  ReLUOptions(bool inplace = false) : inplace_(inplace) {}
  TORCH_ARG(bool, inplace);
};
using ReLU6Options = ReLUOptions;
using SELUOptions = ReLUOptions;

struct LeakyReLUOptions {
  TORCH_ARG(double, negative_slope) = 0.01;
  TORCH_ARG(bool, inplace) = false;
};

struct PReLUOptions {
  TORCH_ARG(int64_t, num_parameters) = 1;
  TORCH_ARG(double, init) = 0.25;
};

struct RReLUOptions {
  TORCH_ARG(double, lower) = 1.0 / 8;
  TORCH_ARG(double, upper) = 1.0 / 3;
  TORCH_ARG(bool, inplace) = false;
};

struct ELUOptions {
  TORCH_ARG(double, alpha) = 1;
  TORCH_ARG(bool, inplace) = false;
};
using CELUOptions = ELUOptions;

struct GELUOptions {
  TORCH_ARG(std::string, approximate) = "none";
};

struct GLUOptions {
  GLUOptions(int64_t dim = -1) : dim_(dim) {}
  TORCH_ARG(int64_t, dim);
};

struct HardshrinkOptions {
  HardshrinkOptions(double lambda = 0.5) : lambda_(lambda) {}
  TORCH_ARG(double, lambda);
};
using SoftshrinkOptions = HardshrinkOptions;

struct HardtanhOptions {
  /// Throws unless `min_val` is below `max_val`.
  void validate() const;
  TORCH_ARG(double, min_val) = -1;
  TORCH_ARG(double, max_val) = 1;
  TORCH_ARG(bool, inplace) = false;
};

struct SoftplusOptions {
  TORCH_ARG(double, beta) = 1;
  TORCH_ARG(double, threshold) = 20;
};

struct ThresholdOptions {
  ThresholdOptions(double threshold, double value) : threshold_(threshold), value_(value) {}
  TORCH_ARG(double, threshold);
  TORCH_ARG(double, value);
  TORCH_ARG(bool, inplace) = false;
};

struct SoftmaxOptions {
  SoftmaxOptions(int64_t dim) : dim_(dim) {}
  TORCH_ARG(int64_t, dim);
  TORCH_ARG(std::optional<ScalarType>, dtype);
};
using SoftminOptions = SoftmaxOptions;
using LogSoftmaxOptions = SoftmaxOptions;

namespace functional {

using ReLUFuncOptions = ReLUOptions;
using ReLU6FuncOptions = ReLU6Options;
using SELUFuncOptions = SELUOptions;
using LeakyReLUFuncOptions = LeakyReLUOptions;
using ELUFuncOptions = ELUOptions;
using CELUFuncOptions = CELUOptions;
using GELUFuncOptions = GELUOptions;
using GLUFuncOptions = GLUOptions;
using HardshrinkFuncOptions = HardshrinkOptions;
using SoftshrinkFuncOptions = SoftshrinkOptions;
using HardtanhFuncOptions = HardtanhOptions;
using SoftplusFuncOptions = SoftplusOptions;
using ThresholdFuncOptions = ThresholdOptions;
using SoftmaxFuncOptions = SoftmaxOptions;
using SoftminFuncOptions = SoftminOptions;
using LogSoftmaxFuncOptions = LogSoftmaxOptions;

struct RReLUFuncOptions {
  TORCH_ARG(double, lower) = 1.0 / 8;
  TORCH_ARG(double, upper) = 1.0 / 3;
  TORCH_ARG(bool, training) = false;
  TORCH_ARG(bool, inplace) = false;
};

struct GumbelSoftmaxFuncOptions {
  TORCH_ARG(double, tau) = 1;
  TORCH_ARG(bool, hard) = false;
  TORCH_ARG(int, dim) = -1;
};

using pullback::mish;
using pullback::prelu;
using pullback::silu;
using pullback::softsign;
Tensor relu(const Tensor& input, const ReLUFuncOptions& options = {});
Tensor relu6(const Tensor& input, const ReLU6FuncOptions& options = {});
Tensor leaky_relu(const Tensor& input, const LeakyReLUFuncOptions& options = {});
Tensor rrelu(const Tensor& input, const RReLUFuncOptions& options = {});
Tensor elu(const Tensor& input, const ELUFuncOptions& options = {});
Tensor selu(const Tensor& input, const SELUFuncOptions& options = {});
Tensor celu(const Tensor& input, const CELUFuncOptions& options = {});
Tensor gelu(const Tensor& input, const GELUFuncOptions& options = {});
Tensor glu(const Tensor& input, const GLUFuncOptions& options = {});
Tensor hardshrink(const Tensor& input, const HardshrinkFuncOptions& options = {});
Tensor softshrink(const Tensor& input, const SoftshrinkFuncOptions& options = {});
Tensor hardtanh(const Tensor& input, const HardtanhFuncOptions& options = {});
Tensor softplus(const Tensor& input, const SoftplusFuncOptions& options = {});
Tensor threshold(const Tensor& input, const ThresholdFuncOptions& options);
Tensor logsigmoid(const Tensor& input);
Tensor softmax(const Tensor& input, const SoftmaxFuncOptions& options);
Tensor log_softmax(const Tensor& input, const LogSoftmaxFuncOptions& options);
/// The softmax of `-input`.
Tensor softmin(const Tensor& input, const SoftminFuncOptions& options);
/// `input - tanh(input)`.
Tensor tanhshrink(const Tensor& input);
/// A relaxed sample of the classes. With `hard`, its value is one-hot and its gradient is the relaxed sample's.
Tensor gumbel_softmax(const Tensor& logits, const GumbelSoftmaxFuncOptions& options = {});

}  // namespace functional

PULLBACK_LAYER(ReLU, ReLUOptions);
PULLBACK_LAYER(ReLU6, ReLU6Options);
PULLBACK_LAYER(LeakyReLU, LeakyReLUOptions);
PULLBACK_LAYER(RReLU, RReLUOptions);
PULLBACK_LAYER(ELU, ELUOptions);
PULLBACK_LAYER(SELU, SELUOptions);
PULLBACK_LAYER(CELU, CELUOptions);
PULLBACK_LAYER(GELU, GELUOptions);
PULLBACK_LAYER(GLU, GLUOptions);
PULLBACK_LAYER(SiLU, detail::NoOptions);
PULLBACK_LAYER(Mish, detail::NoOptions);
PULLBACK_LAYER(Sigmoid, detail::NoOptions);
PULLBACK_LAYER(LogSigmoid, detail::NoOptions);
PULLBACK_LAYER(Tanh, detail::NoOptions);
PULLBACK_LAYER(Tanhshrink, detail::NoOptions);
PULLBACK_LAYER(Softsign, detail::NoOptions);
PULLBACK_LAYER(Softplus, SoftplusOptions);
PULLBACK_LAYER(Hardtanh, HardtanhOptions);
PULLBACK_LAYER(Hardshrink, HardshrinkOptions);
PULLBACK_LAYER(Softshrink, SoftshrinkOptions);
PULLBACK_LAYER(Threshold, ThresholdOptions);
PULLBACK_LAYER(Softmax, SoftmaxOptions);
PULLBACK_LAYER(Softmin, SoftminOptions);
PULLBACK_LAYER(LogSoftmax, LogSoftmaxOptions);
/// The softmax over an image's channels.
PULLBACK_LAYER(Softmax2d, detail::NoOptions);

/// A leaky ReLU with learned slopes: one for all channels, or one for each.
class PReLUImpl : public Cloneable<PReLUImpl> {
 public:
  PULLBACK_CONSTRUCTORS(PReLUImpl, PReLUOptions);
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  PReLUOptions options;
  Tensor weight;
};
using PReLU = ModuleHolder<PReLUImpl>;

}  // namespace pullback::nn
#pragma GCC visibility pop
