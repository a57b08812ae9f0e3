// A team takes each line, and keeps it in registers between the passes.

#include <cmath>

#include "cuda/common/teams.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/softmax.h"

namespace pullback::kernels::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 4 ? 4 : kRoomyBlocks)
    softmax_lines(SoftmaxForm form, T* out, const T* in, LineSet lines, Teams teams) {
  const int64_t start = lines.start(teams.line()), stride = lines.stride();
  const HeldShare share(teams, lines.length, [=](int64_t i) { return in[start + i * stride]; });
  // A NaN is never the peak, but it spoils the total.
  const auto larger = [](T a, T b) { return b > a ? b : a; };
  T peak = kLowest<T>, total = 0;
  share.for_each([&](T x, int64_t) { peak = larger(peak, x); });
  peak = teams.combine(peak, larger);
  share.for_each([&](T x, int64_t) { total += std::exp(x - peak); });
  total = teams.sum(total);
  if (form == SoftmaxForm::Plain) {
    const T scale = 1 / total;
    share.for_each([&](T x, int64_t i) { out[start + i * stride] = std::exp(x - peak) * scale; });
  } else {
    // Subtracted one after the other: a large peak would round the logarithm away.
    const T shift = std::log(total);
    share.for_each([&](T x, int64_t i) { out[start + i * stride] = x - peak - shift; });
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    softmax_gradients(SoftmaxForm form, T* out, const T* grad, const T* result, LineSet lines, Teams teams) {
  struct Pair {
    T grad, y;
  };
  const int64_t start = lines.start(teams.line()), stride = lines.stride();
  const HeldShare share(teams, lines.length, [=](int64_t i) {
    return Pair{grad[start + i * stride], result[start + i * stride]};
  });
  const bool plain = form == SoftmaxForm::Plain;
  T total = 0;
  share.for_each([&](Pair x, int64_t) { total += plain ? x.grad * x.y : x.grad; });
  total = teams.sum(total);
  share.for_each([&](Pair x, int64_t i) {
    out[start + i * stride] = plain ? (x.grad - total) * x.y : total == 0 ? x.grad : x.grad - std::exp(x.y) * total;
  });
}

}  // namespace

void softmax(SoftmaxForm form, const View& out, const View& in, int64_t dim) {
  if (in.numel() == 0) return;
  const LineSet lines(in, dim);
  const Teams teams(lines.count, lines.length, lines.stride());
  visit_real(in.dtype(), [&]<class T> {
    launch_grid(out.device(), softmax_lines<T>, teams.grid(), form, out.as<T>(), in.as<T>(), lines, teams);
  });
}
PULLBACK_CUDA_KERNEL(softmax);

void softmax_backward(SoftmaxForm form, const View& out, const View& grad, const View& result, int64_t dim) {
  if (grad.numel() == 0) return;
  const LineSet lines(grad, dim);
  const Teams teams(lines.count, lines.length, lines.stride());
  visit_real(grad.dtype(), [&]<class T> {
    launch_grid(out.device(), softmax_gradients<T>, teams.grid(), form, out.as<T>(), grad.as<T>(), result.as<T>(),
                lines, teams);
  });
}
PULLBACK_CUDA_KERNEL(softmax_backward);

}  // namespace pullback::kernels::gpu
