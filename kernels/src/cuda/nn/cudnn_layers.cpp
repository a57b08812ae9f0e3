#include "cuda/nn/cudnn_layers.h"

#include "cuda/common/cudnn_handle.h"
#include "pullback/kernels/internal/functors.h"

namespace pullback::kernels::gpu {
namespace {

constexpr int64_t kLargestBatch = 65535;

using PoolDescriptor =
    Descriptor<cudnnPoolingDescriptor_t, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor>;

int64_t positions_of(const View& in) { return in.numel() / (in.size(0) * in.size(1)); }

// Its quick kernels are those for contiguous images.
bool suits_batch_norm(Normalization how, const View& in, const View& weight) {
  return how.kind == Normalization::Batch && weight && Cudnn::takes(in) && in.is_contiguous() && positions_of(in) > 1 &&
         in.size(0) <= kLargestBatch;
}

struct BatchNorm {
  BatchNorm(const View& in, const View& statistics)
      : images({in.size(0), in.size(1), positions_of(in), 1}, in.dtype()),
        channels({1, in.size(1), 1, 1}, in.dtype()),
        one(1, in.dtype()),
        zero(0, in.dtype()),
        variances(statistics.restrided(in.size(1), 1, in.size(1))) {}

  TensorDescriptor images, channels;
  Factor one, zero;
  View variances;
};

void apply(const Functor& functor, const View& out, const View& in, double number) {
  const Input inputs[] = {{&in, {}}, {nullptr, number}};
  kernels::map(functor, out.dtype(), out, inputs);
}

bool suits_pooling(const WindowAxis& axis) {
  return !axis.adaptive && axis.dilation == 1 && axis.kernel <= axis.input && axis.stride <= axis.input &&
         axis.output == (axis.input + 2 * axis.padding - axis.kernel) / axis.stride + 1;
}

}  // namespace

bool cudnn_normalize(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                     const View& bias) {
  if (!bias || !suits_batch_norm(how, in, weight)) return false;
  const BatchNorm norm(in, statistics);
  const LibraryHandle<Cudnn> handle(in.device());
  if (how.frozen) {
    if (!Cudnn::supports(cudnnBatchNormalizationForwardInference(handle, CUDNN_BATCHNORM_SPATIAL, norm.one.address(),
                                                                 norm.zero.address(), norm.images, in.data, norm.images,
                                                                 out.data, norm.channels, weight.data, bias.data,
                                                                 statistics.data, norm.variances.data, how.eps),
                         "cudnnBatchNormalizationForwardInference"))
      return false;
    handle.launched();
    return true;
  }
  // The batch's statistics are had as running ones that keep nothing of their past. That variance is the unbiased one.
  set_bytes(in.device(), statistics.data, 0, statistics.numel() * elementSize(statistics.dtype()));
  if (!Cudnn::supports(cudnnBatchNormalizationForwardTraining(
                           handle, CUDNN_BATCHNORM_SPATIAL, norm.one.address(), norm.zero.address(), norm.images,
                           in.data, norm.images, out.data, norm.channels, weight.data, bias.data, 1, statistics.data,
                           norm.variances.data, how.eps, nullptr, nullptr),
                       "cudnnBatchNormalizationForwardTraining"))
    return false;
  const auto population = static_cast<double>(in.size(0) * positions_of(in));
  apply(functors::kMul, norm.variances, norm.variances, (population - 1) / population);
  return true;
}

bool cudnn_normalize_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                              const View& grad, const View& statistics, const View& in, const View& weight) {
  if (how.frozen || !in_grad || !weight_grad || !bias_grad || !suits_batch_norm(how, in, weight)) return false;
  const BatchNorm norm(in, statistics);
  const Temporary inverse_deviations(in.size(1), in.dtype(), in.device());
  apply(functors::kAdd, inverse_deviations, norm.variances, how.eps);
  kernels::map(functors::kRsqrt, in.dtype(), inverse_deviations, Input{&inverse_deviations, {}});

  const LibraryHandle<Cudnn> handle(in.device());
  const void *one = norm.one.address(), *zero = norm.zero.address();
  if (!Cudnn::supports(cudnnBatchNormalizationBackward(
                           handle, CUDNN_BATCHNORM_SPATIAL, one, zero, one, zero, norm.images, in.data, norm.images,
                           grad.data, norm.images, in_grad.data, norm.channels, weight.data, weight_grad.data,
                           bias_grad.data, how.eps, statistics.data, inverse_deviations.data),
                       "cudnnBatchNormalizationBackward"))
    return false;
  handle.launched();
  return true;
}

// cuDNN does not say which element won, so it serves only where no gradient will be wanted.
bool cudnn_max_pool(const View& pooled, const View& winners, const View& in, const Windows& windows) {
  const auto& [depth, height, width] = windows.axes;
  if (winners || pooled.numel() == 0 || !Cudnn::takes(in) || !Cudnn::takes(pooled)) return false;
  if (depth.input != 1 || depth.output != 1 || !suits_pooling(height) || !suits_pooling(width)) return false;

  const bool channels_last = windows.interleaved > 1;
  const int64_t planes = in.numel() / (height.input * width.input);
  const int64_t channels = channels_last ? windows.interleaved : in.dim() > 3 ? in.size(1) : planes;
  const TensorDescriptor source({planes / channels, channels, height.input, width.input}, in.dtype(), channels_last),
      target({planes / channels, channels, height.output, width.output}, in.dtype(), channels_last);
  const PoolDescriptor pool;
  Cudnn::check(cudnnSetPooling2dDescriptor(pool, CUDNN_POOLING_MAX, CUDNN_PROPAGATE_NAN, height.kernel, width.kernel,
                                           height.padding, width.padding, height.stride, width.stride),
               "cudnnSetPooling2dDescriptor");
  const Factor one(1, in.dtype()), zero(0, in.dtype());
  const LibraryHandle<Cudnn> handle(in.device());
  if (!Cudnn::supports(
          cudnnPoolingForward(handle, pool, one.address(), source, in.data, zero.address(), target, pooled.data),
          "cudnnPoolingForward"))
    return false;
  handle.launched();
  return true;
}

}  // namespace pullback::kernels::gpu
