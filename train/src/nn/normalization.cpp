#include "pullback/train/nn/normalization.h"

#include "nn/layer.h"
#include "pullback/engine/internal/mistakes.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/spatial.h"
#include "pullback/train/nn/init.h"

namespace pullback::nn {

namespace functional {

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormFuncOptions& options) {
  PULLBACK_FORWARD(pullback::batch_norm(input, options.weight(), options.bias(), running_mean, running_var,
                                        options.training(), options.momentum(), options.eps(), false));
}

Tensor instance_norm(const Tensor& input, const InstanceNormFuncOptions& options) {
  PULLBACK_FORWARD(pullback::instance_norm(input, options.weight(), options.bias(), options.running_mean(),
                                           options.running_var(), options.use_input_stats(), options.momentum(),
                                           options.eps(), false));
}

Tensor layer_norm(const Tensor& input, const LayerNormFuncOptions& options) {
  PULLBACK_FORWARD(
      pullback::layer_norm(input, options.normalized_shape(), options.weight(), options.bias(), options.eps()));
}

Tensor rms_norm(const Tensor& input, const RMSNormFuncOptions& options) {
  PULLBACK_FORWARD(pullback::rms_norm(input, options.normalized_shape(), options.weight(), options.eps()));
}

Tensor group_norm(const Tensor& input, const GroupNormFuncOptions& options) {
  PULLBACK_FORWARD(pullback::group_norm(input, options.num_groups(), options.weight(), options.bias(), options.eps()));
}

Tensor local_response_norm(const Tensor& input, const LocalResponseNormFuncOptions& options) {
  PULLBACK_OP("local_response_norm", input);
  PULLBACK_CHECK(input.dim() >= 3, ShapeError,
                 "the input must be [batch, channels, ...], of 3 or more dimensions, but is {}.", input);
  check_at_least("size", options.size(), 1);
  if (input.numel() == 0) return input.clone();
  Dims padding(2 * (input.dim() - 2));
  padding.append({options.size() / 2, (options.size() - 1) / 2});
  const Tensor mean_squares = constant_pad_nd(input.square(), padding).unfold(1, options.size(), 1).mean(-1);
  return input / (mean_squares * options.alpha() + options.k()).pow(options.beta());
}

Tensor normalize(const Tensor& input, const NormalizeFuncOptions& options) {
  PULLBACK_OP("normalize", input, options.out());
  const Tensor norms = input.norm(options.p(), options.dim(), /*keepdim=*/true).clamp_min(options.eps());
  return options.out() ? div_out(*options.out(), input, norms) : input / norms;
}

}  // namespace functional

namespace {

void reset_affine(const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) init::ones_(weight);
  if (bias.defined()) init::zeros_(bias);
}

template <size_t D, class Options>
constexpr const char* norm_name() {
  constexpr const char* kBatch[] = {"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"};
  constexpr const char* kInstance[] = {"InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"};
  return (std::is_same_v<Options, BatchNormOptions> ? kBatch : kInstance)[D - 1];
}

void check_rank(const char* name, const Tensor& input, int64_t least, int64_t most) {
  if (input.dim() >= least && input.dim() <= most && input.defined()) return;
  PULLBACK_OP(name, input);
  fail<ShapeError>("the input must have {} dimensions, but is {}.",
                   least == most ? message("{}", most) : message("{} or {}", least, most), input);
}

}  // namespace

template <class Derived, size_t D, class Options>
void detail::ChannelNorm<Derived, D, Options>::reset() {
  PULLBACK_OP((norm_name<D, Options>()));
  const int64_t channels = options.num_features();
  check_at_least("num_features", channels, 0);
  weight = add_parameter(*this, "weight", channels, options.affine());
  bias = add_parameter(*this, "bias", channels, options.affine());
  const bool tracks = options.track_running_stats();
  running_mean = this->register_buffer("running_mean", tracks ? empty(channels) : Tensor());
  running_var = this->register_buffer("running_var", tracks ? empty(channels) : Tensor());
  num_batches_tracked = this->register_buffer("num_batches_tracked", tracks ? empty({}, kLong) : Tensor());
  reset_parameters();
}

template <class Derived, size_t D, class Options>
void detail::ChannelNorm<Derived, D, Options>::visit_fields(Module::FieldVisitor visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit("running_mean", running_mean);
  visit("running_var", running_var);
  visit("num_batches_tracked", num_batches_tracked);
}

template <class Derived, size_t D, class Options>
void detail::ChannelNorm<Derived, D, Options>::reset_running_stats() {
  PULLBACK_ENTRY();
  reset_affine(running_var, running_mean);
  if (num_batches_tracked.defined()) num_batches_tracked.zero_();
}

template <class Derived, size_t D, class Options>
void detail::ChannelNorm<Derived, D, Options>::reset_parameters() {
  PULLBACK_ENTRY();
  reset_running_stats();
  reset_affine(weight, bias);
}

template <class Derived, size_t D, class Options>
Tensor detail::ChannelNorm<Derived, D, Options>::forward(Tensor input) {
  PULLBACK_CALL(input);
  constexpr int64_t kRank = D + 2;
  const bool tracks = options.track_running_stats(), measures = this->is_training() || !tracks;
  // Switching the option off freezes the statistics that the module already has.
  const Tensor &mean = tracks ? running_mean : kUndefinedTensor, &variance = tracks ? running_var : kUndefinedTensor;
  if constexpr (std::is_same_v<Options, BatchNormOptions>) {
    check_rank(norm_name<D, Options>(), input, D == 1 ? 2 : kRank, kRank);
    const bool joint = synchronized && this->is_training();
    const bool counts = tracks && measures && num_batches_tracked.defined() && (input.numel() > 0 || joint);
    double momentum = options.momentum().value_or(0);
    if (counts && !options.momentum()) momentum = 1 / (num_batches_tracked.template item<double>() + 1);
    const auto arguments =
        functional::BatchNormFuncOptions().weight(weight).bias(bias).training(measures).momentum(momentum).eps(
            options.eps());
    Tensor output = joint ? synchronized(input, mean, variance, arguments)
                          : functional::batch_norm(input, mean, variance, arguments);
    if (counts) num_batches_tracked.add_(1);
    if (tracks && watch::active()) mistakes::note_batch_norm(output, measures);
    return call.finish(std::move(output));
  } else {
    check_rank(norm_name<D, Options>(), input, kRank - 1, kRank);
    const bool batched = input.dim() == kRank;
    Tensor output = instance_norm(batched ? input : input.unsqueeze(0), weight, bias, mean, variance, measures,
                                  options.momentum(), options.eps(), false);
    return call.finish(batched ? std::move(output) : output.squeeze(0));
  }
}

template <class Derived, size_t D, class Options>
void detail::ChannelNorm<Derived, D, Options>::pretty_print(std::ostream& stream) const {
  PrintedLine(stream, norm_name<D, Options>())
      .value(options.num_features())
      .field("eps", options.eps())
      .field("momentum", options.momentum())
      .field("affine", options.affine())
      .field("track_running_stats", options.track_running_stats());
}

template class detail::ChannelNorm<BatchNorm1dImpl, 1, BatchNormOptions>;
template class detail::ChannelNorm<BatchNorm2dImpl, 2, BatchNormOptions>;
template class detail::ChannelNorm<BatchNorm3dImpl, 3, BatchNormOptions>;
template class detail::ChannelNorm<InstanceNorm1dImpl, 1, InstanceNormOptions>;
template class detail::ChannelNorm<InstanceNorm2dImpl, 2, InstanceNormOptions>;
template class detail::ChannelNorm<InstanceNorm3dImpl, 3, InstanceNormOptions>;

PULLBACK_DEFINE_CONSTRUCTOR(LayerNorm);

void LayerNormImpl::reset() {
  PULLBACK_OP("LayerNorm");
  weight = add_parameter(*this, "weight", options.normalized_shape(), options.elementwise_affine());
  bias = add_parameter(*this, "bias", options.normalized_shape(), options.elementwise_affine());
  reset_parameters();
}

void LayerNormImpl::reset_parameters() { PULLBACK_FORWARD(reset_affine(weight, bias)); }

PULLBACK_DEFINE_MODULE(LayerNorm, layer_norm(input, options.normalized_shape(), weight, bias, options.eps()),
                       .value(IntArrayRef(options.normalized_shape()))
                           .field("eps", options.eps())
                           .field("elementwise_affine", options.elementwise_affine()));

PULLBACK_DEFINE_CONSTRUCTOR(RMSNorm);

void RMSNormImpl::reset() {
  PULLBACK_OP("RMSNorm");
  weight = add_parameter(*this, "weight", options.normalized_shape(), options.elementwise_affine());
  reset_parameters();
}

void RMSNormImpl::reset_parameters() { PULLBACK_FORWARD(reset_affine(weight, {})); }

PULLBACK_DEFINE_MODULE(RMSNorm, rms_norm(input, options.normalized_shape(), weight, options.eps()),
                       .value(IntArrayRef(options.normalized_shape()))
                           .field("eps", options.eps())
                           .field("elementwise_affine", options.elementwise_affine()));

PULLBACK_DEFINE_CONSTRUCTOR(GroupNorm);

void GroupNormImpl::reset() {
  PULLBACK_OP("GroupNorm");
  check_at_least("num_groups", options.num_groups(), 1);
  PULLBACK_CHECK(options.num_channels() % options.num_groups() == 0, ValueError,
                 "num_groups, {}, must divide num_channels, {}.", options.num_groups(), options.num_channels());
  weight = add_parameter(*this, "weight", options.num_channels(), options.affine());
  bias = add_parameter(*this, "bias", options.num_channels(), options.affine());
  reset_parameters();
}

void GroupNormImpl::reset_parameters() { PULLBACK_FORWARD(reset_affine(weight, bias)); }

PULLBACK_DEFINE_MODULE(GroupNorm, group_norm(input, options.num_groups(), weight, bias, options.eps()),
                       .value(options.num_groups())
                           .value(options.num_channels())
                           .field("eps", options.eps())
                           .field("affine", options.affine()));

#define DEFINE_RESPONSE_NORM(Name)                           \
  PULLBACK_DEFINE_LAYER(                                     \
      Name, functional::local_response_norm(input, options), \
      .value(options.size()).field("alpha", options.alpha()).field("beta", options.beta()).field("k", options.k()))
DEFINE_RESPONSE_NORM(LocalResponseNorm);
DEFINE_RESPONSE_NORM(CrossMapLRN2d);

}  // namespace pullback::nn
