// Stand-ins for cuDNN's spatial batch normalisation and its two-dimensional max pooling.

#include <cmath>
#include <initializer_list>

#include "cudnn_tensors.h"

namespace {

using namespace harness;
using namespace pullback;
using Image = cudnnTensorDescriptor_t;
using Values = std::vector<double>;

struct BatchNorm {
  BatchNorm(Image x, Image parameters) : images(x), channels(parameters) {}

  cudnnStatus_t check(cudnnHandle_t handle, cudnnBatchNormMode_t mode, double epsilon,
                      std::initializer_list<std::pair<Image, const void*>> each_image,
                      std::initializer_list<const void*> each_parameter) const {
    HARNESS_REQUIRE(is_usable(handle) && mode == CUDNN_BATCHNORM_SPATIAL && epsilon >= CUDNN_BN_MIN_EPSILON,
                    CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(channels.dims == images.dims && channels.sizes[1] == images.sizes[1], CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(channels.numel() == images.sizes[1] && channels.dtype == compute_dtype(images.dtype),
                    CUDNN_STATUS_BAD_PARAM);
    for (const auto& [descriptor, data] : each_image) {
      const Described image(descriptor);
      HARNESS_REQUIRE(image.sizes == images.sizes && image.strides == images.strides && image.dtype == images.dtype,
                      CUDNN_STATUS_BAD_PARAM);
      HARNESS_REQUIRE(image.holds(data), CUDNN_STATUS_BAD_PARAM);
    }
    for (const void* data : each_parameter) HARNESS_REQUIRE(channels.holds(data), CUDNN_STATUS_BAD_PARAM);
    count_call("batch norm");
    return CUDNN_STATUS_SUCCESS;
  }

  bool both_or_neither(const void* a, const void* b) const {
    return (!a && !b) || (channels.holds(a) && channels.holds(b));
  }
  double population() const { return static_cast<double>(images.sizes[0] * images.places()); }

  /// `element(i, channel)` for each element of an image.
  Values each(const std::function<double(int64_t, int64_t)>& element) const {
    Values values(images.numel());
    for (int64_t i = 0; i < images.numel(); ++i) values[i] = element(i, i / images.places() % images.sizes[1]);
    return values;
  }
  Values mean_of(const Values& values) const {
    Values means(images.sizes[1]);
    each([&](int64_t i, int64_t channel) { return means[channel] += values[i] / population(); });
    return means;
  }
  Values variance_of(const Values& x, const Values& mean) const {
    return mean_of(each([&](int64_t i, int64_t c) { return (x[i] - mean[c]) * (x[i] - mean[c]); }));
  }
  Values normalized(const Values& x, const Values& mean, const Values& inverse, const Values& scale,
                    const Values& bias) const {
    return each([&](int64_t i, int64_t c) { return (x[i] - mean[c]) * inverse[c] * scale[c] + bias[c]; });
  }

  Described images, channels;
};

Values inverse_deviations(Values variances, double epsilon) {
  for (double& value : variances) value = 1 / std::sqrt(value + epsilon);
  return variances;
}

Blend blend_of(double alpha, double beta) { return {&alpha, &beta, kDouble}; }

}  // namespace

cudnnStatus_t cudnnBatchNormalizationForwardInference(cudnnHandle_t handle, cudnnBatchNormMode_t mode,
                                                      const void* alpha, const void* beta, Image xDesc, const void* x,
                                                      Image yDesc, void* y, Image parameters, const void* scale,
                                                      const void* bias, const void* mean, const void* variance,
                                                      double epsilon) {
  const BatchNorm norm(xDesc, parameters);
  if (const auto status = norm.check(handle, mode, epsilon, {{xDesc, x}, {yDesc, y}}, {scale, bias, mean, variance}))
    return status;
  enqueue(handle->stream, [=, blend = Blend(alpha, beta, norm.images.dtype)] {
    const auto& [images, channels] = norm;
    images.write(
        y,
        norm.normalized(images.read(x), channels.read(mean), inverse_deviations(channels.read(variance), epsilon),
                        channels.read(scale), channels.read(bias)),
        blend);
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alpha,
                                                     const void* beta, Image xDesc, const void* x, Image yDesc, void* y,
                                                     Image parameters, const void* scale, const void* bias,
                                                     double factor, void* running_mean, void* running_variance,
                                                     double epsilon, void* saved_mean, void* saved_inverse) {
  const BatchNorm norm(xDesc, parameters);
  if (const auto status = norm.check(handle, mode, epsilon, {{xDesc, x}, {yDesc, y}}, {scale, bias})) return status;
  HARNESS_REQUIRE(
      norm.both_or_neither(running_mean, running_variance) && norm.both_or_neither(saved_mean, saved_inverse),
      CUDNN_STATUS_BAD_PARAM);
  enqueue(handle->stream, [=, blend = Blend(alpha, beta, norm.images.dtype)] {
    const auto &images = norm.images, &channels = norm.channels;
    const Values input = images.read(x), mean = norm.mean_of(input), variance = norm.variance_of(input, mean);
    const Values inverse = inverse_deviations(variance, epsilon);
    images.write(y, norm.normalized(input, mean, inverse, channels.read(scale), channels.read(bias)), blend);
    if (saved_mean)
      channels.write(saved_mean, mean, blend_of(1, 0)), channels.write(saved_inverse, inverse, blend_of(1, 0));
    if (!running_mean) return;
    // The old values are multiplied even by zero, so they must be finite. The running variance is the unbiased one.
    const auto update = [&](void* running, const Values& fresh, double correction) {
      Values values = channels.read(running);
      for (size_t c = 0; c < values.size(); ++c) values[c] = values[c] * (1 - factor) + fresh[c] * correction * factor;
      channels.write(running, values, blend_of(1, 0));
    };
    update(running_mean, mean, 1);
    update(running_variance, variance, norm.population() / (norm.population() - 1));
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationBackward(cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alpha_data,
                                              const void* beta_data, const void* alpha_parameters,
                                              const void* beta_parameters, Image xDesc, const void* x, Image dyDesc,
                                              const void* dy, Image dxDesc, void* dx, Image parameters,
                                              const void* scale, void* scale_grad, void* bias_grad, double epsilon,
                                              const void* saved_mean, const void* saved_inverse) {
  const BatchNorm norm(xDesc, parameters);
  if (const auto status =
          norm.check(handle, mode, epsilon, {{xDesc, x}, {dyDesc, dy}, {dxDesc, dx}}, {scale, scale_grad, bias_grad}))
    return status;
  HARNESS_REQUIRE(norm.both_or_neither(saved_mean, saved_inverse), CUDNN_STATUS_BAD_PARAM);
  const Blend of_data(alpha_data, beta_data, norm.images.dtype),
      of_parameters(alpha_parameters, beta_parameters, norm.images.dtype);
  enqueue(handle->stream, [=] {
    const Described &images = norm.images, &channels = norm.channels;
    const Values input = images.read(x), grad = images.read(dy), weight = channels.read(scale);
    const Values mean = saved_mean ? channels.read(saved_mean) : norm.mean_of(input);
    const Values inverse =
        saved_mean ? channels.read(saved_inverse) : inverse_deviations(norm.variance_of(input, mean), epsilon);
    const Values normal = norm.each([&](int64_t i, int64_t c) { return (input[i] - mean[c]) * inverse[c]; });
    const Values level = norm.mean_of(grad),
                 slope = norm.mean_of(norm.each([&](int64_t i, int64_t) { return grad[i] * normal[i]; }));
    images.write(dx, norm.each([&](int64_t i, int64_t c) {
      return weight[c] * inverse[c] * (grad[i] - level[c] - normal[i] * slope[c]);
    }),
                 of_data);
    const Blend of_sums = blend_of(of_parameters.alpha * norm.population(), of_parameters.beta);
    channels.write(scale_grad, slope, of_sums);
    channels.write(bias_grad, level, of_sums);
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pool, const void* alpha, Image xDesc,
                                  const void* x, const void* beta, Image yDesc, void* y) {
  const Described in(xDesc), out(yDesc);
  cudnnPoolingMode_t mode{};
  cudnnNanPropagation_t nans{};
  std::array<int, 2> window{}, padding{}, stride{};
  std::array<int, 5> implied = {1, 1, 1, 1, 1};
  cudnnGetPooling2dDescriptor(pool, &mode, &nans, &window[0], &window[1], &padding[0], &padding[1], &stride[0],
                              &stride[1]);
  cudnnGetPooling2dForwardOutputDim(pool, xDesc, &implied[0], &implied[1], &implied[2], &implied[3]);
  HARNESS_REQUIRE(is_usable(handle) && mode == CUDNN_POOLING_MAX && in.dims == 4, CUDNN_STATUS_BAD_PARAM);
  HARNESS_REQUIRE(in.dtype == out.dtype && out.sizes == implied && in.holds(x) && out.holds(y), CUDNN_STATUS_BAD_PARAM);
  HARNESS_REQUIRE(padding[0] < window[0] && padding[1] < window[1], CUDNN_STATUS_BAD_PARAM);
  count_call(__func__);
  enqueue(handle->stream, [=, blend = Blend(alpha, beta, in.dtype)] {
    const Values input = in.read(x);
    Values best(out.numel(), -INFINITY);
    for (int64_t i = 0; i < out.numel(); ++i)
      for (int tap = 0; tap < window[0] * window[1]; ++tap) {
        const int64_t row = i / out.sizes[3] % out.sizes[2] * stride[0] - padding[0] + tap / window[1];
        const int64_t column = i % out.sizes[3] * stride[1] - padding[1] + tap % window[1];
        if (row < 0 || row >= in.sizes[2] || column < 0 || column >= in.sizes[3]) continue;
        const double value = input[i / out.places() * in.places() + row * in.sizes[3] + column];
        if (value > best[i] || (std::isnan(value) && nans == CUDNN_PROPAGATE_NAN)) best[i] = value;
      }
    out.write(y, best, blend);
  });
  return CUDNN_STATUS_SUCCESS;
}
