// A team takes each line, and keeps it in registers between the passes.

#include <cmath>

#include "cuda/common/floats.h"
#include "cuda/common/teams.h"
#include "pullback/kernels/internal/softmax.h"

namespace pullback::kernels::gpu {
namespace {

template <class X, class Y>
__global__ void __launch_bounds__(kBlock, sizeof(X) <= 4 ? 4 : kRoomyBlocks)
    softmax_lines(SoftmaxForm form, Floats<Y> out, Floats<X> in, LineSet lines, Teams teams) {
  using T = Real<X>;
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
    share.for_each([&](T x, int64_t i) { out.set(start + i * stride, std::exp(x - peak) * scale); });
  } else {
    // Subtracted one after the other: a large peak would round the logarithm away.
    const T shift = std::log(total);
    share.for_each([&](T x, int64_t i) { out.set(start + i * stride, x - peak - shift); });
  }
}

template <class X, class Y>
__global__ void __launch_bounds__(kBlock)
    softmax_gradients(SoftmaxForm form, Floats<X> out, Floats<Y> grad, Floats<Y> result, LineSet lines, Teams teams) {
  using T = Real<X>;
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
    out.set(start + i * stride, plain ? (x.grad - total) * x.y : total == 0 ? x.grad : x.grad - std::exp(x.y) * total);
  });
}

/// Calls `visit.template operator()<X, Y>()` with the types in which an input and its result are stored.
template <class Visitor>
void visit_input_and_result(const View& x, const View& y, Visitor visit) {
  if (x.dtype() != y.dtype()) return visit.template operator()<uint16_t, float>();
  visit_stored(x.dtype(), [&]<class S> { visit.template operator()<S, S>(); });
}

}  // namespace

void softmax(SoftmaxForm form, const View& out, const View& in, int64_t dim) {
  if (in.numel() == 0) return;
  const LineSet lines(in, dim);
  const Teams teams(lines.count, lines.length, lines.stride());
  visit_input_and_result(in, out, [&]<class X, class Y> {
    launch_grid(out.device(), softmax_lines<X, Y>, teams.grid(), form, out, in, lines, teams);
  });
}
PULLBACK_CUDA_KERNEL(softmax);

void softmax_backward(SoftmaxForm form, const View& out, const View& grad, const View& result, int64_t dim) {
  if (grad.numel() == 0) return;
  const LineSet lines(grad, dim);
  const Teams teams(lines.count, lines.length, lines.stride());
  visit_input_and_result(out, result, [&]<class X, class Y> {
    launch_grid(out.device(), softmax_gradients<X, Y>, teams.grid(), form, out, grad, result, lines, teams);
  });
}
PULLBACK_CUDA_KERNEL(softmax_backward);

}  // namespace pullback::kernels::gpu
