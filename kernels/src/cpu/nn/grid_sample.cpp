// For a block of points, a table of each tap's position and weight is made once and serves every channel.

#include "pullback/kernels/internal/grid_sample.h"

#include <algorithm>
#include <cstring>

#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "functors/grid_filters.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/grid_sample.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;
using Filter = GridSampling::Filter;
using Outside = GridSampling::Outside;

constexpr int64_t kBlock = 64;
constexpr int kMaxTaps = 16;
constexpr int64_t kGrainSamples = 8192;

// How one coordinate of a point becomes taps along one axis.
template <class T>
class Axis {
 public:
  Axis() = default;
  Axis(int64_t size, int64_t stride, int derivatives, const GridSampling& sampling)
      : sampling_(sampling), derivatives_(derivatives), size_(size), stride_(stride) {
    taps = tap_polynomials(sampling.filter, derivatives, polynomials_);
  }

  int taps = 0;

  // A tap outside the image gets position 0 and weight 0.
  void tabulate(T (*positions)[kBlock], T (*weights)[kBlock], const T* coordinates) const {
    const bool cubic = sampling_.filter == Filter::Cubic;
    const double extent = sampling_.align_corners ? size_ - 1 : size_;
    for (int64_t i = 0; i < kBlock; i += kWidth<T>) {
      P x = (P::load(coordinates + i) + 1) * (extent / 2) - (sampling_.align_corners ? 0 : 0.5), slope = extent / 2;
      // The cubic filter bounds each tap, and the others the point itself.
      if (!cubic) x = bounded(x, slope);
      const P pixel = sampling_.filter == Filter::Nearest ? round_to_even(x) : floor(x), past = x - pixel;
      P chain = 1;
      for (int k = 0; k < derivatives_; ++k) chain = chain * slope;
      for (int tap = 0; tap < taps; ++tap) {
        const P index = cubic ? bounded(pixel + (tap - 1), slope) : pixel + tap;
        P weight = polynomials_[tap][taps - 1];
        for (int power = taps - 2; power >= 0; --power) weight = mul_add(weight, past, polynomials_[tap][power]);
        const auto inside = index >= 0 && index <= size_ - 1;
        zero_unless(inside, index * stride_).store(positions[tap] + i);
        zero_unless(inside, weight * chain).store(weights[tap] + i);
      }
    }
  }

 private:
  using P = Pack<T>;

  // Brings `x` within the image, and multiplies `slope` by the derivative of doing so.
  PULLBACK_SIMD P bounded(P x, P& slope) const {
    if (sampling_.outside == Outside::Zeros) return x;
    const double low = sampling_.align_corners ? 0 : -0.5, span = sampling_.align_corners ? size_ - 1 : size_;
    if (sampling_.outside == Outside::Reflection && span > 0) {
      const P from_low = x - low, phase = from_low - floor(from_low / (2 * span)) * (2 * span);
      const auto mirrored = phase > span;
      x = select(mirrored, 2 * span - phase, phase) + low;
      slope = select(mirrored, -slope, slope);
    }
    slope = zero_unless(x > 0 && x < size_ - 1, slope);
    return at_most(at_least(x, 0), size_ - 1);
  }

  GridSampling sampling_{};
  int derivatives_ = 0;
  double size_ = 0;
  double stride_ = 0;
  T polynomials_[4][4] = {};
};

// Up to a vector's worth of channels, side by side in each pixel, so that one load serves them all.
template <class T>
struct Bundle {
  T* pixels;
  int64_t channels;

  T* at(int64_t position) const { return pixels + position * kWidth<T>; }

  void interleave(T* to, const T* planes, int64_t stride, int64_t count) const {
    const int64_t used = channels;
    for (int64_t i = 0; i < count; ++i, to += kWidth<T>) {
      if (used < kWidth<T>) Pack<T>(0).store(to);
#pragma GCC unroll 8
      for (int64_t channel = 0; channel < used; ++channel) to[channel] = planes[channel * stride + i];
    }
  }

  void deinterleave(T* planes, int64_t stride, const T* from, int64_t count) const {
    for (int64_t start = 0; start < count; start += kBlock)
      for (int64_t channel = 0, end = std::min(count, start + kBlock); channel < channels; ++channel)
#pragma GCC unroll 8
        for (int64_t i = start; i < end; ++i) planes[channel * stride + i] = from[i * kWidth<T> + channel];
  }
};

template <class T>
class TapTable {
 public:
  TapTable(const View& image, const GridSampling& sampling) : rank_(image.dim() - 2) {
    for (int64_t axis = 0, stride = 1; axis < rank_; ++axis) {
      const int64_t size = image.size(image.dim() - 1 - axis);
      axes_[axis] = Axis<T>(size, stride, sampling.derivatives[axis], sampling);
      stride *= size;
    }
  }

  void fill(const T* points, int64_t count) {
    T sums[kMaxTaps][kBlock], positions[4][kBlock], weights[4][kBlock];
    for (int64_t axis = 0; axis < rank_; ++axis) {
      T coordinates[kBlock] = {};
      for (int64_t i = 0; i < count; ++i) coordinates[i] = points[i * rank_ + axis];
      if (axis == 0) {
        axes_[0].tabulate(sums, weights_, coordinates);
        taps_ = axes_[0].taps;
        continue;
      }
      axes_[axis].tabulate(positions, weights, coordinates);
      for (int own = axes_[axis].taps - 1; own >= 0; --own)
        for (int earlier = 0; earlier < taps_; ++earlier)
          for (int64_t i = 0, tap = own * taps_ + earlier; i < kBlock; i += kWidth<T>) {
            (P::load(sums[earlier] + i) + P::load(positions[own] + i)).store(sums[tap] + i);
            (P::load(weights_[earlier] + i) * P::load(weights[own] + i)).store(weights_[tap] + i);
          }
      taps_ *= axes_[axis].taps;
    }
    for (int tap = 0; tap < taps_; ++tap)
      for (int64_t i = 0; i < kBlock; i += kWidth<T>)
        hn::StoreU(hn::ConvertTo(Indices(), P::load(sums[tap] + i).raw), Indices(), positions_[tap] + i);
  }

  void sample(T* samples, const T* channel, int64_t count) const {
    for (int64_t i = 0; i < count; i += kWidth<T>) {
      P sum = 0;
      for (int tap = 0; tap < taps_; ++tap) {
        const P weight = P::load(weights_[tap] + i);
        const P pixel = hn::GatherIndex(typename P::Tag(), channel, hn::LoadU(Indices(), positions_[tap] + i));
        sum = mul_add(weight, zero_if(weight == 0, pixel), sum);
      }
      store_within(sum, samples + i, count - i);
    }
  }

  void splat(T* channel, const T* samples, int64_t count) const {
    for (int tap = 0; tap < taps_; ++tap)
      for (int64_t i = 0; i < count; ++i)
        if (weights_[tap][i] != 0) channel[positions_[tap][i]] += weights_[tap][i] * samples[i];
  }

  // These two work on a bundle. Its channels' samples are `stride` apart.
  void sample(T* samples, int64_t stride, const Bundle<T>& bundle, int64_t count) const {
    T tile[kBlock * kWidth<T>];
    for (int64_t i = 0; i < count; ++i) {
      P sum = 0;
      for (int tap = 0; tap < taps_; ++tap)
        if (const T weight = weights_[tap][i]; weight != 0)
          sum = mul_add(hn::Set(typename P::Tag(), weight), P::load(bundle.at(positions_[tap][i])), sum);
      sum.store(tile + i * kWidth<T>);
    }
    bundle.deinterleave(samples, stride, tile, count);
  }

  void splat(const Bundle<T>& bundle, const T* samples, int64_t stride, int64_t count) const {
    T tile[kBlock * kWidth<T>];
    bundle.interleave(tile, samples, stride, count);
    for (int64_t i = 0; i < count; ++i)
      for (int tap = 0; tap < taps_; ++tap)
        if (const T weight = weights_[tap][i]; weight != 0) {
          T* pixel = bundle.at(positions_[tap][i]);
          mul_add(hn::Set(typename P::Tag(), weight), P::load(tile + i * kWidth<T>), P::load(pixel)).store(pixel);
        }
  }

 private:
  using P = Pack<T>;
  using Indices = hn::RebindToSigned<typename P::Tag>;

  int64_t rank_;
  Axis<T> axes_[3];
  int taps_ = 0;
  hwy::MakeSigned<T> positions_[kMaxTaps][kBlock];
  T weights_[kMaxTaps][kBlock];
};

struct Extents {
  Extents(const View& image, const View& samples)
      : channels(image.size(1)),
        rank(image.dim() - 2),
        pixels(checked_numel(image.sizes().slice(2))),
        points(checked_numel(samples.sizes().slice(2))) {}

  // Bundling reads the whole image, which a few samples do not repay.
  bool favours_bundles() const { return channels >= 4 && points >= pixels / 4; }

  int64_t channels, rank, pixels, points;
};

template <class T>
void through_bundles(const View& samples, const View& image, const View& grid, const GridSampling& sampling,
                     bool splats) {
  const Extents size(image, samples);
  const int64_t bundles = divide_up(size.channels, kWidth<T>);
  const auto run = [&](int64_t first, int64_t last) HWY_ATTR {
    TapTable<T> table(image, sampling);
    const Scratch<T> pixels(size.pixels * kWidth<T>);
    for (int64_t task = first; task < last; ++task) {
      const int64_t n = task / bundles, channel = task % bundles * kWidth<T>, plane = n * size.channels + channel;
      const Bundle<T> bundle{pixels.data(), std::min(kWidth<T>, size.channels - channel)};
      T *const planes = image.as<T>() + plane * size.pixels, *const values = samples.as<T>() + plane * size.points;
      if (splats)
        std::memset(bundle.pixels, 0, size.pixels * kWidth<T> * sizeof(T));
      else
        bundle.interleave(bundle.pixels, planes, size.pixels, size.pixels);
      for (int64_t start = 0; start < size.points; start += kBlock) {
        const int64_t count = std::min(kBlock, size.points - start);
        table.fill(grid.as<T>() + (n * size.points + start) * size.rank, count);
        if (splats)
          table.splat(bundle, values + start, size.points, count);
        else
          table.sample(values + start, size.points, bundle, count);
      }
      if (splats) bundle.deinterleave(planes, size.pixels, bundle.pixels, size.pixels);
    }
  };
  parallel_for(0, image.size(0) * bundles, divide_up(kGrainSamples, size.points + 1), run);
}

// Blocks are counted through the whole batch.
template <class T>
void sample_blocks(const View& samples, const View& image, const View& grid, const GridSampling& sampling,
                   int64_t first, int64_t last) {
  const Extents size(image, samples);
  const int64_t blocks = divide_up(size.points, kBlock);
  TapTable<T> table(image, sampling);
  for (int64_t block = first; block < last; ++block) {
    const int64_t n = block / blocks, start = block % blocks * kBlock, count = std::min(kBlock, size.points - start);
    table.fill(grid.as<T>() + (n * size.points + start) * size.rank, count);
    for (int64_t plane = n * size.channels; plane < (n + 1) * size.channels; ++plane)
      table.sample(samples.as<T>() + plane * size.points + start, image.as<T>() + plane * size.pixels, count);
  }
}

// Channels are counted through the whole batch. Each has one writer, so its sums have a fixed order.
template <class T>
void splat_channels(const View& image, const View& samples, const View& grid, const GridSampling& sampling,
                    int64_t first, int64_t last) {
  const Extents size(image, samples);
  TapTable<T> table(image, sampling);
  while (first < last) {
    const int64_t n = first / size.channels, end = std::min(last, (n + 1) * size.channels);
    std::memset(image.as<T>() + first * size.pixels, 0, (end - first) * size.pixels * sizeof(T));
    for (int64_t start = 0; start < size.points; start += kBlock) {
      const int64_t count = std::min(kBlock, size.points - start);
      table.fill(grid.as<T>() + (n * size.points + start) * size.rank, count);
      for (int64_t plane = first; plane < end; ++plane)
        table.splat(image.as<T>() + plane * size.pixels, samples.as<T>() + plane * size.points + start, count);
    }
    first = end;
  }
}

void sample_simd(const View& samples, const View& image, const View& grid, const GridSampling& sampling) {
  if (samples.numel() == 0) return;
  const Extents size(image, samples);
  if (size.favours_bundles())
    return (image.dtype() == kFloat ? through_bundles<float> : through_bundles<double>)(samples, image, grid, sampling,
                                                                                        false);
  const auto run = image.dtype() == kFloat ? sample_blocks<float> : sample_blocks<double>;
  parallel_for(0, image.size(0) * divide_up(size.points, kBlock), divide_up(kGrainSamples, kBlock * size.channels),
               [&](int64_t first, int64_t last) { run(samples, image, grid, sampling, first, last); });
}

void splat_simd(const View& image, const View& samples, const View& grid, const GridSampling& sampling) {
  const Extents size(image, samples);
  if (size.favours_bundles())
    return (image.dtype() == kFloat ? through_bundles<float> : through_bundles<double>)(samples, image, grid, sampling,
                                                                                        true);
  const auto run = image.dtype() == kFloat ? splat_channels<float> : splat_channels<double>;
  parallel_for(0, image.size(0) * size.channels, divide_up(kGrainSamples, size.points + 1),
               [&](int64_t first, int64_t last) { run(image, samples, grid, sampling, first, last); });
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(sample_simd);
HWY_EXPORT(splat_simd);

static void cpu_sample_grid(const View& samples, const View& image, const View& grid, const GridSampling& sampling) {
  PULLBACK_FOR_TARGET(sample_simd)(samples, image, grid, sampling);
}
PULLBACK_KERNEL(sample_grid, cpu_sample_grid);

static void cpu_splat_grid(const View& image, const View& samples, const View& grid, const GridSampling& sampling) {
  PULLBACK_FOR_TARGET(splat_simd)(image, samples, grid, sampling);
}
PULLBACK_KERNEL(splat_grid, cpu_splat_grid);

}  // namespace pullback::kernels
#endif
