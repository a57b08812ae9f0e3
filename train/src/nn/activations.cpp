#include "pullback/train/nn/activations.h"

#include "nn/layer.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"

/// The op `name`, or `name_` if the options say so.
#define MAYBE_IN_PLACE(name, ...)                                                          \
  PULLBACK_FORWARD(options.inplace() ? pullback::name##_(input __VA_OPT__(, ) __VA_ARGS__) \
                                     : pullback::name(input __VA_OPT__(, ) __VA_ARGS__))

namespace pullback::nn {

void HardtanhOptions::validate() const {
  PULLBACK_CHECK(min_val_ < max_val_, ValueError, "Hardtanh's min_val, {}, must be below its max_val, {}.", min_val_,
                 max_val_);
}

namespace functional {

Tensor relu(const Tensor& input, const ReLUFuncOptions& options) { MAYBE_IN_PLACE(relu); }
Tensor relu6(const Tensor& input, const ReLU6FuncOptions& options) { MAYBE_IN_PLACE(relu6); }
Tensor leaky_relu(const Tensor& input, const LeakyReLUFuncOptions& options) {
  MAYBE_IN_PLACE(leaky_relu, options.negative_slope());
}
Tensor rrelu(const Tensor& input, const RReLUFuncOptions& options) {
  MAYBE_IN_PLACE(rrelu, options.lower(), options.upper(), options.training());
}
Tensor elu(const Tensor& input, const ELUFuncOptions& options) { MAYBE_IN_PLACE(elu, options.alpha()); }
Tensor selu(const Tensor& input, const SELUFuncOptions& options) { MAYBE_IN_PLACE(selu); }
Tensor celu(const Tensor& input, const CELUFuncOptions& options) { MAYBE_IN_PLACE(celu, options.alpha()); }
Tensor hardtanh(const Tensor& input, const HardtanhFuncOptions& options) {
  MAYBE_IN_PLACE(hardtanh, options.min_val(), options.max_val());
}
Tensor threshold(const Tensor& input, const ThresholdFuncOptions& options) {
  MAYBE_IN_PLACE(threshold, options.threshold(), options.value());
}

Tensor gelu(const Tensor& input, const GELUFuncOptions& options) {
  PULLBACK_FORWARD(pullback::gelu(input, options.approximate()));
}
Tensor glu(const Tensor& input, const GLUFuncOptions& options) {
  PULLBACK_FORWARD(pullback::glu(input, options.dim()));
}
Tensor hardshrink(const Tensor& input, const HardshrinkFuncOptions& options) {
  PULLBACK_FORWARD(pullback::hardshrink(input, options.lambda()));
}
Tensor softshrink(const Tensor& input, const SoftshrinkFuncOptions& options) {
  PULLBACK_FORWARD(pullback::softshrink(input, options.lambda()));
}
Tensor softplus(const Tensor& input, const SoftplusFuncOptions& options) {
  PULLBACK_FORWARD(pullback::softplus(input, options.beta(), options.threshold()));
}
Tensor logsigmoid(const Tensor& input) { PULLBACK_FORWARD(log_sigmoid(input)); }
Tensor softmax(const Tensor& input, const SoftmaxFuncOptions& options) {
  PULLBACK_FORWARD(input.softmax(options.dim(), options.dtype()));
}
Tensor log_softmax(const Tensor& input, const LogSoftmaxFuncOptions& options) {
  PULLBACK_FORWARD(input.log_softmax(options.dim(), options.dtype()));
}

Tensor softmin(const Tensor& input, const SoftminFuncOptions& options) {
  PULLBACK_OP("softmin", input);
  return (-input).softmax(options.dim(), options.dtype());
}

Tensor tanhshrink(const Tensor& input) {
  PULLBACK_OP("tanhshrink", input);
  return input - input.tanh();
}

Tensor gumbel_softmax(const Tensor& logits, const GumbelSoftmaxFuncOptions& options) {
  PULLBACK_OP("gumbel_softmax", logits);
  PULLBACK_CHECK(options.tau() > 0, ValueError, "the temperature tau must be positive, but is {}.", options.tau());
  PULLBACK_CHECK(logits.is_floating_point(), TypeError, "the logits must be floating, but are {}.", logits);
  const int64_t dim = wrap_dim(options.dim(), logits.dim());
  // In float64, where a draw of zero, whose logarithm would spoil the row, is out of reach.
  const Tensor noise = empty(logits.sizes(), logits.options().dtype(kDouble)).exponential_().log_().type_as(logits);
  const Tensor soft = ((logits - noise) / options.tau()).softmax(dim);
  if (!options.hard()) return soft;
  return zeros_like(soft).scatter_(dim, soft.argmax(dim, true), 1) + (soft - soft.detach());
}

}  // namespace functional

namespace {

namespace F = functional;

Tensor softmax2d(const Tensor& input) {
  PULLBACK_OP("Softmax2d", input);
  PULLBACK_CHECK(input.dim() == 3 || input.dim() == 4, ShapeError,
                 "the input must be [channels, height, width] or a batch of those, but is {}.", input);
  return input.softmax(-3);
}

}  // namespace

// clang-format off
PULLBACK_DEFINE_LAYER(ReLU, F::relu(input, options), .flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(ReLU6, F::relu6(input, options), .flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(SELU, F::selu(input, options), .flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(LeakyReLU, F::leaky_relu(input, options),
                      .field("negative_slope", options.negative_slope()).flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(RReLU, F::rrelu(input, F::RReLUFuncOptions().lower(options.lower()).upper(options.upper())
                                                 .training(this->is_training()).inplace(options.inplace())),
                      .field("lower", options.lower()).field("upper", options.upper())
                      .flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(ELU, F::elu(input, options), .field("alpha", options.alpha()).flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(CELU, F::celu(input, options),
                      .field("alpha", options.alpha()).flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(GELU, F::gelu(input, options));
PULLBACK_DEFINE_LAYER(GLU, F::glu(input, options), .field("dim", options.dim()));
PULLBACK_DEFINE_LAYER(SiLU, silu(input));
PULLBACK_DEFINE_LAYER(Mish, mish(input));
PULLBACK_DEFINE_LAYER(Sigmoid, input.sigmoid());
PULLBACK_DEFINE_LAYER(LogSigmoid, log_sigmoid(input));
PULLBACK_DEFINE_LAYER(Tanh, input.tanh());
PULLBACK_DEFINE_LAYER(Tanhshrink, F::tanhshrink(input));
PULLBACK_DEFINE_LAYER(Softsign, F::softsign(input));
PULLBACK_DEFINE_LAYER(Softplus, F::softplus(input, options),
                      .field("beta", options.beta()).field("threshold", options.threshold()));
PULLBACK_DEFINE_LAYER(Hardtanh, F::hardtanh(input, options),
                      .field("min_val", options.min_val()).field("max_val", options.max_val())
                      .flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(Hardshrink, F::hardshrink(input, options), .value(options.lambda()));
PULLBACK_DEFINE_LAYER(Softshrink, F::softshrink(input, options), .value(options.lambda()));
PULLBACK_DEFINE_LAYER(Threshold, F::threshold(input, options),
                      .field("threshold", options.threshold()).field("value", options.value())
                      .flag("inplace", options.inplace()));
PULLBACK_DEFINE_LAYER(Softmax, F::softmax(input, options), .field("dim", options.dim()));
PULLBACK_DEFINE_LAYER(Softmin, F::softmin(input, options), .field("dim", options.dim()));
PULLBACK_DEFINE_LAYER(LogSoftmax, F::log_softmax(input, options), .field("dim", options.dim()));
PULLBACK_DEFINE_LAYER(Softmax2d, softmax2d(input));
PULLBACK_DEFINE_MODULE(PReLU, prelu(input, weight), .field("num_parameters", options.num_parameters()));
// clang-format on

PULLBACK_DEFINE_CONSTRUCTOR(PReLU);

void PReLUImpl::reset() {
  PULLBACK_OP("PReLU");
  check_at_least("num_parameters", options.num_parameters(), 0);
  weight = register_parameter("weight", full(options.num_parameters(), options.init()));
}

}  // namespace pullback::nn
