// Kernels whose result at an element follows from its position.

#include <type_traits>

#include "cuda/elementwise/copy.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/arrange.h"

namespace pullback::kernels::gpu {
namespace {

template <class T, class Wide>
__global__ void __launch_bounds__(kBlock) count_up(T* out, int64_t count, Wide origin, Wide step, int64_t first) {
  for_each_index(count, [&](int64_t i) { out[i] = static_cast<T>(origin + step * static_cast<Wide>(first + i)); });
}

/// The layout's second "stride" counts the column minus the row.
template <class Word>
__global__ void __launch_bounds__(kBlock)
    copy_band(Word* out, const void* in, int64_t lowest, int64_t highest, const __grid_constant__ Layout<2> layout) {
  for_each_index(layout.count, [&](int64_t i) {
    const auto [offset, diagonal] = layout.offsets(i);
    out[i] = diagonal >= lowest && diagonal <= highest ? at<Word>(in, offset) : 0;
  });
}

}  // namespace

void sequence(const View& out, const Scalar& origin, const Scalar& step, int64_t first) {
  visit_among<float, double, int64_t>(out.dtype(), [&]<class T> {
    // Unsigned, because the product may wrap on its way to a result that fits.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    launch_grid(out.device(), count_up<T, Wide>, grid_for(out.device(), out.numel()), out.as<T>(), out.numel(),
                origin.unchecked<Wide>(), step.unchecked<Wide>(), first);
  });
}
PULLBACK_CUDA_KERNEL(sequence);

void flip(const View& out, const View& in, const Dims& dims) {
  if (out.numel() == 0) return;
  Dims strides(in.strides()), order;
  int64_t last = 0;
  for (const int64_t dim : dims) last += (in.size(dim) - 1) * strides[dim], strides[dim] *= -1;
  for (int64_t dim = 0; dim < out.dim(); ++dim) order.push_back(dim);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return out.stride(a) < out.stride(b); });
  const int64_t width = width_of(in);
  Layout<2> layout;
  for (const int64_t dim : order) layout.add(out.size(dim), {out.stride(dim) * width, strides[dim] * width});
  move_elements(out.device(), out.data, in.as<char>() + last * width, layout, width);
}
PULLBACK_CUDA_KERNEL(flip);

void keep_band(const View& out, const View& in, int64_t lowest, int64_t highest) {
  Layout<2> layout;
  for (int64_t back = 1; back <= out.dim(); ++back)
    layout.add(out.size(out.dim() - back), {stride_from_end(in, back), back == 1 ? 1 : back == 2 ? -1 : 0});
  visit_width(out.dtype(), [&]<class Word> {
    launch_grid(out.device(), copy_band<Word>, grid_for(out.device(), out.numel()), out.as<Word>(), in.data, lowest,
                highest, layout);
  });
}
PULLBACK_CUDA_KERNEL(keep_band);

}  // namespace pullback::kernels::gpu
