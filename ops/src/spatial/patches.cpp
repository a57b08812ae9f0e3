// Ops that lay an image's windows out as columns, and add them back.

#include <array>
#include <utility>

#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/spatial.h"
#include "spatial/images.h"

namespace pullback {
namespace {

using namespace spatial;

// The windows of an image whose height and width are `image`.
class Patches {
 public:
  Patches(IntArrayRef image, IntArrayRef kernel_size, IntArrayRef dilation, IntArrayRef padding, IntArrayRef stride)
      : image_{image[0], image[1]},
        kernel_(per_axis("kernel_size", kernel_size, 2, 1)),
        dilation_(per_axis("dilation", dilation, 2, 1)),
        padding_(per_axis("padding", padding, 2, 0)),
        stride_(per_axis("stride", stride, 2, 1)) {
    for (int i = 0; i < 2; ++i) {
      const int64_t slack = image[i] + 2 * padding_[i] - (kernel_[i] - 1) * dilation_[i] - 1;
      PULLBACK_CHECK(slack >= 0, ShapeError,
                     "windows of {} with dilation {} do not fit an image of {} with padding {}. Use a smaller window.",
                     kernel_size, dilation, image, padding);
      counts_[i] = slack / stride_[i] + 1;
    }
  }

  int64_t taps() const { return kernel_[0] * kernel_[1]; }
  int64_t count() const { return checked_numel(counts_); }

  Tensor to_columns(const Tensor& images) const {
    Dims sizes = with_spatial_sizes(images, {count(), 1});
    sizes.pop_back();
    sizes[sizes.size() - 2] = checked_numel({images.size(-3), taps()});
    Tensor columns = allocate(sizes, images.scalar_type(), images.device());
    const Tensor padded = repadded(images, 1);
    const StridedView windows = windows_of(padded);
    kernels::copy(split_like(columns, windows), windows);
    return record("Im2ColBackward0", std::move(columns),
                  wrt(images, [patches = *this](const Tensor& grad) { return patches.to_images(grad); }));
  }

  Tensor to_images(const Tensor& columns) const {
    Dims sizes(columns.sizes().slice(0, columns.dim() - 2));
    sizes.append({columns.size(-2) / taps(), image_[0] + 2 * padding_[0], image_[1] + 2 * padding_[1]});
    const Tensor source = dense(columns, compute_dtype(columns.scalar_type()));
    const Tensor padded = allocate_zeros(sizes, source.scalar_type(), source.device());
    const StridedView windows = windows_of(padded);
    add_to_windows(windows, split_like(source, windows));
    return record("Col2ImBackward0", repadded(padded, -1).to(columns.scalar_type()),
                  wrt(columns, [patches = *this](const Tensor& grad) { return patches.to_columns(grad); }));
  }

 private:
  Tensor repadded(const Tensor& images, int64_t sign) const {
    if (padding_[0] == 0 && padding_[1] == 0) return images;
    const NoGradGuard no_history;
    const int64_t rows = sign * padding_[0], columns = sign * padding_[1];
    return constant_pad_nd(images, {columns, columns, rows, rows});
  }

  // `[..., channel, row of the window, its column, the window's row, its column]`.
  StridedView windows_of(const Tensor& padded) const {
    Dims sizes = with_spatial_sizes(padded, {kernel_[0], kernel_[1]}), strides(padded.strides());
    sizes.append({counts_[0], counts_[1]});
    strides.append({padded.stride(-2) * stride_[0], padded.stride(-1) * stride_[1]});
    for (int i = 0; i < 2; ++i) strides[padded.dim() - 2 + i] *= dilation_[i];
    return raw(padded).restrided(sizes, strides);
  }

  // Windows may overlap, but one element of each never does. So small windows are added an element at a time, by a
  // kernel that may use vectors and threads.
  void add_to_windows(const StridedView& windows, const StridedView& columns) const {
    constexpr int64_t kFewestElementsInCall = 1024;
    if (windows.numel() / taps() < kFewestElementsInCall) return kernels::add_serially(windows, columns);
    const int64_t down = windows.dim() - 4, across = down + 1;
    Dims sizes(windows.sizes());
    sizes[down] = sizes[across] = 1;
    for (int64_t tap = 0; tap < taps(); ++tap) {
      const auto part_of = [&](const StridedView& whole) {
        return whole.restrided(sizes, whole.strides(),
                               tap / kernel_[1] * whole.stride(down) + tap % kernel_[1] * whole.stride(across));
      };
      kernels::add_gradients(part_of(windows), part_of(windows), part_of(columns));
    }
  }

  static StridedView split_like(const Tensor& columns, const StridedView& windows) {
    return raw(columns).through(Geometry::packed(windows.sizes(), columns.scalar_type(), columns.device()));
  }

  std::array<int64_t, 2> image_, counts_;
  std::array<int64_t, 3> kernel_, dilation_, padding_, stride_;
};

}  // namespace

Tensor im2col(const Tensor& self, IntArrayRef kernel_size, IntArrayRef dilation, IntArrayRef padding,
              IntArrayRef stride) {
  PULLBACK_OP("im2col", self);
  check_images(self, 2);
  return Patches(spatial_sizes(self, 2), kernel_size, dilation, padding, stride).to_columns(self);
}

Tensor col2im(const Tensor& self, IntArrayRef output_size, IntArrayRef kernel_size, IntArrayRef dilation,
              IntArrayRef padding, IntArrayRef stride) {
  PULLBACK_OP("col2im", self);
  check_images(self, 1);
  check_floating(self);
  const auto image = per_axis("output_size", output_size, 2, 1);
  const Patches patches({image[0], image[1]}, kernel_size, dilation, padding, stride);
  PULLBACK_CHECK(self.size(-2) % patches.taps() == 0 && self.size(-1) == patches.count(), ShapeError,
                 "the input is {}, but an image of {} has {} windows of {} elements, so it must end in "
                 "[channels * {}, {}].",
                 self, output_size, patches.count(), patches.taps(), patches.taps(), patches.count());
  return patches.to_images(self);
}

}  // namespace pullback
