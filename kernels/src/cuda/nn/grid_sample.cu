// A thread works out a point's taps once, and uses them for several channels.

#include <cmath>

#include "cuda/index/scatter.h"
#include "functors/grid_filters.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/grid_sample.h"

namespace pullback::kernels::gpu {
namespace {

using Filter = GridSampling::Filter;
using Outside = GridSampling::Outside;

constexpr int kMaxTaps = 4, kMaxDeepTaps = 2;  // The cubic filter is for images alone.
constexpr int64_t kChannelsTogether = 8;

/// A tap outside the image has a weight of zero.
template <class T>
struct Taps {
  int64_t offsets[kMaxTaps];
  T weights[kMaxTaps];
};

/// How one coordinate of a point becomes taps along one axis. By default, an axis that is not there.
template <class T>
class GridAxis {
 public:
  GridAxis() = default;
  GridAxis(int64_t size, int64_t stride, int derivatives, const GridSampling& sampling)
      : filter_(sampling.filter), outside_(sampling.outside), derivatives_(derivatives), stride_(stride) {
    last_ = static_cast<T>(size - 1), span_ = sampling.align_corners ? last_ : static_cast<T>(size);
    low_ = sampling.align_corners ? 0 : -0.5;
    count = tap_polynomials(filter_, derivatives, polynomials_);
  }

  __device__ __forceinline__ Taps<T> taps(T coordinate) const {
    const bool cubic = filter_ == Filter::Cubic;
    T x = (coordinate + 1) * (span_ / 2) + low_, slope = span_ / 2, chain = 1;
    // The cubic filter bounds each tap, and the others the point itself.
    if (!cubic) x = bounded(x, slope);
    const T pixel = filter_ == Filter::Nearest ? std::nearbyint(x) : std::floor(x), past = x - pixel;
#pragma unroll 1
    for (int k = 0; k < derivatives_; ++k) chain *= slope;
    Taps<T> taps{};
#pragma unroll
    for (int tap = 0; tap < kMaxTaps; ++tap) {
      if (tap >= count) continue;
      const T index = cubic ? bounded(pixel + static_cast<T>(tap - 1), slope) : pixel + static_cast<T>(tap);
      if (!(index >= 0 && index <= last_)) continue;
      const T* const c = polynomials_[tap];
      taps.offsets[tap] = static_cast<int64_t>(index) * stride_;
      taps.weights[tap] = std::fma(std::fma(std::fma(c[3], past, c[2]), past, c[1]), past, c[0]) * chain;
    }
    return taps;
  }

  int count = 1;

 private:
  /// Brings `x` within the image, and multiplies `slope` by the derivative of doing so.
  __device__ __forceinline__ T bounded(T x, T& slope) const {
    if (outside_ == Outside::Zeros) return x;
    if (outside_ == Outside::Reflection && span_ > 0) {
      const T from_low = x - low_, phase = from_low - std::floor(from_low / (2 * span_)) * (2 * span_);
      x = (phase > span_ ? 2 * span_ - phase : phase) + low_;
      if (phase > span_) slope = -slope;
    }
    if (!(x > 0 && x < last_)) slope = 0;
    return x < 0 ? 0 : x > last_ ? last_ : x;
  }

  Filter filter_{};
  Outside outside_{};
  int derivatives_ = 0;
  int64_t stride_ = 0;
  T last_ = 0, span_ = 0, low_ = 0;
  T polynomials_[4][4] = {};
};

template <class T>
struct Sampler {
  Sampler(const View& image, const View& samples, const View& given, const GridSampling& sampling)
      : grid(given.as<T>()),
        rank(static_cast<int>(image.dim()) - 2),
        batch(image.size(0)),
        channels(image.size(1)),
        pixels(checked_numel(image.sizes().slice(2))),
        points(checked_numel(samples.sizes().slice(2))) {
    for (int64_t axis = 0, stride = 1; axis < rank; stride *= image.size(image.dim() - 1 - axis++))
      axes[axis] = GridAxis<T>(image.size(image.dim() - 1 - axis), stride, sampling.derivatives[axis], sampling);
  }

  __host__ __device__ int taps() const { return axes[0].count * axes[1].count * axes[2].count; }

  const T* grid;
  int rank;
  int64_t batch, channels, pixels;
  Divisor points;
  GridAxis<T> axes[3];
};

template <class T>
class Point {
 public:
  /// Points are counted through the whole batch.
  __device__ __forceinline__ Point(const Sampler<T>& sampler, int64_t number) : axes_(sampler.axes) {
    const T* const coordinates = sampler.grid + number * sampler.rank;
    x_ = axes_[0].taps(coordinates[0]), y_ = axes_[1].taps(coordinates[1]);
    z_ = sampler.rank > 2 ? axes_[2].taps(coordinates[2]) : Taps<T>{{}, {1}};
  }

  /// Calls `body(pixel, weight)`.
  template <class Body>
  __device__ __forceinline__ void for_each_tap(Body body) const {
#pragma unroll
    for (int k = 0; k < kMaxDeepTaps; ++k)
#pragma unroll
      for (int j = 0; j < (k == 0 ? kMaxTaps : kMaxDeepTaps); ++j)
#pragma unroll
        for (int i = 0; i < (k == 0 ? kMaxTaps : kMaxDeepTaps); ++i)
          if (k < axes_[2].count && j < axes_[1].count && i < axes_[0].count)
            body(x_.offsets[i] + y_.offsets[j] + z_.offsets[k], x_.weights[i] * y_.weights[j] * z_.weights[k]);
  }

 private:
  const GridAxis<T>* axes_;
  Taps<T> x_, y_, z_;
};

template <class T>
__global__ void __launch_bounds__(kBlock)
    sample_points(T* samples, const T* image, const __grid_constant__ Sampler<T> sampler, Divisor bundles) {
  const int64_t points = sampler.points.value();
  for_each_index(sampler.batch * bundles.value() * points, [&](int64_t n) {
    const int64_t place = sampler.points.take(n), first = bundles.take(n) * kChannelsTogether;
    const Point<T> point(sampler, n * points + place);
#pragma unroll 1
    for (int64_t channel = first; channel < first + kChannelsTogether && channel < sampler.channels; ++channel) {
      const int64_t plane = n * sampler.channels + channel;
      T sum = 0;
      point.for_each_tap([&](int64_t pixel, T weight) {
        if (weight != 0) sum = std::fma(weight, image[plane * sampler.pixels + pixel], sum);
      });
      samples[plane * points + place] = sum;
    }
  });
}

/// A tap without weight gets the pixel -1.
template <class T>
__global__ void __launch_bounds__(kBlock)
    list_taps(int64_t* pixels, T* weights, const __grid_constant__ Sampler<T> sampler) {
  for_each_index(sampler.batch * sampler.points.value(), [&](int64_t number) {
    int64_t next = number * sampler.taps();
    Point<T>(sampler, number).for_each_tap([&](int64_t pixel, T weight) {
      pixels[next] = weight != 0 ? pixel : -1;
      weights[next++] = weight;
    });
  });
}

}  // namespace

void sample_grid(const View& samples, const View& image, const View& grid, const GridSampling& sampling) {
  if (samples.numel() == 0) return;
  const Device device = samples.device();
  const int64_t bundles = divide_up(image.size(1), kChannelsTogether);
  visit_real(image.dtype(), [&]<class T> {
    launch_grid(device, sample_points<T>, grid_for(device, samples.numel() / image.size(1) * bundles), samples.as<T>(),
                image.as<T>(), Sampler<T>(image, samples, grid, sampling), Divisor(bundles));
  });
}
PULLBACK_CUDA_KERNEL(sample_grid);

void splat_grid(const View& image, const View& samples, const View& grid, const GridSampling& sampling) {
  if (image.numel() == 0) return;
  const Device device = image.device();
  const int64_t width = width_of(image);
  set_bytes(device, image.data, 0, image.numel() * width);
  if (samples.numel() == 0) return;
  visit_real(image.dtype(), [&]<class T> {
    const Sampler<T> sampler(image, samples, grid, sampling);
    const int64_t points = sampler.points.value(), taps = sampler.taps(), count = sampler.batch * points * taps;
    const DeviceMemory pixels(device, count * sizeof(int64_t)), weights(device, count * sizeof(T));
    launch_grid(device, list_taps<T>, grid_for(device, count / taps), pixels.as<int64_t>(), weights.as<T>(), sampler);

    Scattering job;
    job.to = image.data, job.values = samples.data, job.scales = weights.as<T>();
    job.index = pixels.as<int64_t>(), job.step = 1, job.rivals = points * taps;
    constexpr int64_t kIndexBytes = sizeof(int64_t);
    job.entries.add(taps, {0, 0, kIndexBytes});
    job.entries.add(points, {0, width, taps * kIndexBytes});
    job.entries.add(sampler.batch, {sampler.channels * sampler.pixels * width, sampler.channels * points * width,
                                    points * taps * kIndexBytes});
    job.columns.add(sampler.channels, {sampler.pixels * width, points * width});
    scatter_entries(device, image.dtype(), job);
  });
}
PULLBACK_CUDA_KERNEL(splat_grid);

}  // namespace pullback::kernels::gpu
