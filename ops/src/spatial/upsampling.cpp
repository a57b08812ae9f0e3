#include <algorithm>
#include <cmath>
#include <utility>

#include "autocast.h"
#include "dtypes.h"
#include "pullback/ops/spatial.h"
#include "spatial/images.h"

namespace pullback {
namespace {

using namespace spatial;
using kernels::AxisMap;
using Scale = std::optional<double>;
using Factors = std::optional<ArrayRef<double>>;

enum class Filter { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic };

struct Method {
  const char* node;
  int rank;
  Filter filter;
  bool align_corners = false;
};

double triangle(double distance) { return std::max(1 - std::abs(distance), 0.0); }

// Keys's cubic, whose slope at distance one is `a`.
double cubic(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

// Describes the map of one axis.
class Resizing {
 public:
  Resizing(const Method& method, int64_t inputs, int64_t outputs, Scale scale)
      : method_(method), last_(static_cast<double>(inputs - 1)) {
    if (method.align_corners)
      step_ = outputs > 1 ? last_ / static_cast<double>(outputs - 1) : 0;
    else
      step_ = scale > 0.0 ? 1 / *scale : static_cast<double>(inputs) / static_cast<double>(outputs);
    // In these cases libtorch ignores the scale.
    const bool nearest_image = method.filter == Filter::Nearest && method.rank == 2;
    if (inputs == outputs && (nearest_image || method.filter == Filter::Linear)) step_ = 1;
    if (2 * inputs == outputs && nearest_image) step_ = 0.5;
  }

  void operator()(AxisMap& map, int64_t index) const {
    const auto add = [&](double position, double weight) {
      map.add(static_cast<int64_t>(std::clamp(position, 0.0, last_)), weight);
    };
    const auto output = static_cast<double>(index);
    const double source = method_.align_corners ? output * step_ : (output + 0.5) * step_ - 0.5;
    const double pixel = std::floor(source), past = source - pixel;
    switch (method_.filter) {
      // libtorch rounds these to float32, which decides where a position falls on the boundary of two pixels.
      case Filter::Nearest:
        return add(std::floor(static_cast<float>(output * static_cast<float>(step_))), 1);
      case Filter::NearestExact:
        return add(std::floor(static_cast<float>((output + 0.5) * static_cast<float>(step_))), 1);
      case Filter::Linear:
        add(pixel, 1 - past);
        return add(pixel + 1, past);
      case Filter::Cubic:
        for (int tap = -1; tap <= 2; ++tap) add(pixel + tap, cubic(tap - past, -0.75));
        return;
      default:
        return add_smoothed(map, (output + 0.5) * step_);
    }
  }

 private:
  // The filter is as wide as an output pixel, and is normalised over the part of it that lies within the input.
  void add_smoothed(AxisMap& map, double centre) const {
    const bool is_cubic = method_.filter == Filter::SmoothCubic;
    const double width = std::max(step_, 1.0), radius = (is_cubic ? 2 : 1) * width;
    const auto bound = [&](double edge) { return static_cast<int64_t>(std::clamp(edge + 0.5, 0.0, last_ + 1)); };
    const auto weight = [&](int64_t pixel) {
      const double distance = (static_cast<double>(pixel) + 0.5 - centre) / width;
      return is_cubic ? cubic(distance, -0.5) : triangle(distance);
    };
    const int64_t first = bound(centre - radius), end = bound(centre + radius);
    double total = 0;
    for (int64_t pixel = first; pixel < end; ++pixel) total += weight(pixel);
    for (int64_t pixel = first; pixel < end && total != 0; ++pixel) map.add(pixel, weight(pixel) / total);
  }

  Method method_;
  double last_;
  double step_;  // Input pixels for each output pixel.
};

void check_batch(const Tensor& self, int rank) {
  PULLBACK_CHECK(self.dim() == rank + 2, ShapeError,
                 "the input is {}, but must have {} dimensions: the batch, the channels, and {} more.", self, rank + 2,
                 rank);
  check_images(self, rank);
}

Tensor resize(const Method& method, const Tensor& self, IntArrayRef output_size, std::array<Scale, 3> scales) {
  PULLBACK_AUTOCAST(Float32, resize, method, self, output_size, scales);
  check_batch(self, method.rank);
  if (method.filter != Filter::Nearest && method.filter != Filter::NearestExact) {
    if (self.scalar_type() == kByte)
      return resize(method, self.to(kFloat), output_size, scales).add_(0.5).clamp_(0, 255).to(kByte);
    check_floating(self);
  }
  PULLBACK_CHECK(
      std::cmp_equal(output_size.size(), method.rank) && *std::min_element(output_size.begin(), output_size.end()) > 0,
      ValueError, "the output size is {}, but must be {} positive numbers.", output_size, method.rank);
  check_result_fits(self, output_size);
  std::vector<LinearAxis> maps;
  for (int i = 0; i < method.rank; ++i) {
    PULLBACK_CHECK(!(scales[i] > 0.0) || (*scales[i] >= 0x1p-64 && *scales[i] <= 0x1p64), ValueError,
                   "the scale {} is out of range. Leave it out to use the ratio of the sizes.", *scales[i]);
    maps.push_back({self.size(2 + i), output_size[i], Resizing(method, self.size(2 + i), output_size[i], scales[i])});
  }
  return resample(method.node, self, std::move(maps), format_of(self, method.rank));
}

Tensor resize_either_way(const Method& method, const Tensor& self, OptionalIntArrayRef output_size, Factors factors) {
  PULLBACK_CHECK(output_size.has_value() != factors.has_value(), ValueError,
                 "give exactly one of output_size and scale_factors.");
  if (output_size) return resize(method, self, *output_size, {});
  check_batch(self, method.rank);
  PULLBACK_CHECK(std::cmp_equal(factors->size(), method.rank), ValueError,
                 "there are {} scale factors, but the input {} needs {}.", factors->size(), self, method.rank);
  Dims sizes;
  std::array<Scale, 3> scales;
  for (int i = 0; i < method.rank; ++i) {
    scales[i] = (*factors)[i];
    const double size = std::floor(static_cast<double>(self.size(2 + i)) * *scales[i]);
    PULLBACK_CHECK(size >= 1 && size < 0x1p62, ValueError,
                   "the scale factor {} would give dimension {} of the input {} the size {}. Choose another.",
                   *scales[i], 2 + i, self, size);
    sizes.push_back(static_cast<int64_t>(size));
  }
  return resize(method, self, sizes, scales);
}

}  // namespace

#define PULLBACK_SCALES_1(Type) Type scale_w
#define PULLBACK_SCALES_2(Type) Type scale_h, Type scale_w
#define PULLBACK_SCALES_3(Type) Type scale_d, Type scale_h, Type scale_w

// Both overloads of an op. Those that interpolate name their `align_corners` parameter last.
#define PULLBACK_RESIZE(name, node, rank, filter, ...)                                                               \
  Tensor name(const Tensor& self, IntArrayRef output_size,                                                           \
              __VA_OPT__(bool __VA_ARGS__, ) PULLBACK_SCALES_##rank(Scale)) {                                        \
    PULLBACK_OP(#name, self);                                                                                        \
    return resize({node, rank, Filter::filter, __VA_ARGS__}, self, output_size, {PULLBACK_SCALES_##rank()});         \
  }                                                                                                                  \
  Tensor name(const Tensor& self, OptionalIntArrayRef output_size, __VA_OPT__(bool __VA_ARGS__, ) Factors factors) { \
    PULLBACK_OP(#name, self);                                                                                        \
    return resize_either_way({node, rank, Filter::filter, __VA_ARGS__}, self, output_size, factors);                 \
  }

PULLBACK_RESIZE(upsample_nearest1d, "UpsampleNearest1DBackward0", 1, Nearest)
PULLBACK_RESIZE(upsample_nearest2d, "UpsampleNearest2DBackward0", 2, Nearest)
PULLBACK_RESIZE(upsample_nearest3d, "UpsampleNearest3DBackward0", 3, Nearest)
PULLBACK_RESIZE(_upsample_nearest_exact1d, "UpsampleNearestExact1DBackward0", 1, NearestExact)
PULLBACK_RESIZE(_upsample_nearest_exact2d, "UpsampleNearestExact2DBackward0", 2, NearestExact)
PULLBACK_RESIZE(_upsample_nearest_exact3d, "UpsampleNearestExact3DBackward0", 3, NearestExact)
PULLBACK_RESIZE(upsample_linear1d, "UpsampleLinear1DBackward0", 1, Linear, align_corners)
PULLBACK_RESIZE(upsample_bilinear2d, "UpsampleBilinear2DBackward0", 2, Linear, align_corners)
PULLBACK_RESIZE(upsample_trilinear3d, "UpsampleTrilinear3DBackward0", 3, Linear, align_corners)
PULLBACK_RESIZE(upsample_bicubic2d, "UpsampleBicubic2DBackward0", 2, Cubic, align_corners)
PULLBACK_RESIZE(_upsample_bilinear2d_aa, "UpsampleBilinear2DAaBackward0", 2, SmoothLinear, align_corners)
PULLBACK_RESIZE(_upsample_bicubic2d_aa, "UpsampleBicubic2DAaBackward0", 2, SmoothCubic, align_corners)

}  // namespace pullback
