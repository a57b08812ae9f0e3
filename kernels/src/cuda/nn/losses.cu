// Losses with one term for each element or for each label.

#include <cmath>

#include "cuda/common/elements.h"
#include "cuda/common/vectors.h"
#include "functors/single.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/losses.h"

namespace pullback::kernels::gpu {
namespace {

/// Zero times infinity is zero here: a class without weight costs nothing, however impossible it is.
template <class V>
__device__ V weighted(V weight, V cost) {
  return zero_if(weight == 0, weight * cost);
}

template <class V>
__device__ __forceinline__ V term_or_slope(PointwiseLoss::Kind kind, bool slopes, V x, V t, V positive, V delta) {
  if (kind == PointwiseLoss::Huber) {
    const V error = x - t, slope = at_most(at_least(error, -delta), delta);
    return slopes ? slope : slope * mul_add(slope, -0.5, error);
  }
  if (kind == PointwiseLoss::Logistic) {
    const V odds = exp(-abs(x));
    if (slopes) return ((1 - t) * select(x < 0, odds, 1) - positive * select(x < 0, 1, odds)) / (1 + odds);
    const V least = log1p(odds);
    return weighted(1 - t, at_least(x, 0) + least) + weighted(positive, at_least(-x, 0) + least);
  }
  if (slopes) return (x - t) / at_least(x * (1 - x), 1e-12);
  return (t - 1) * at_least(log1p(-x), -100) - t * at_least(log(x), -100);
}

/// The terms, or their slopes if there is a `grad`.
template <class T>
struct Pointwise {
  PointwiseLoss::Kind kind;
  int64_t count;
  T* out;
  const T *x, *t, *positive_weight, *grad;
  bool grad_is_single;
  T delta;
  double scale;
};

template <class T>
__global__ void __launch_bounds__(kBlock) evaluate_losses(Pointwise<T> loss) {
  constexpr int kLanes = Vector<T>::kLanes;
  const auto factor = static_cast<T>(loss.grad_is_single ? loss.scale * *loss.grad : loss.scale);
  for_each_index(divide_up(loss.count, kLanes), [&](int64_t i) {
    const int64_t first = i * kLanes, room = loss.count - first;
    const auto load_or_ones = [&](const T* from) {
      if (from) return load_within(from + first, room);
      Vector<T> ones;
      for (T& one : ones.lanes) one = 1;
      return ones;
    };
    const Vector<T> x = load_within(loss.x + first, room), t = load_within(loss.t + first, room);
    const Vector<T> weight = load_or_ones(loss.positive_weight);
    Vector<T> out = load_or_ones(loss.grad_is_single ? nullptr : loss.grad);
#pragma unroll
    for (int k = 0; k < kLanes; ++k)
      out[k] *=
          term_or_slope<Single<T, true>>(loss.kind, loss.grad, x[k], t[k], t[k] * weight[k], loss.delta).raw * factor;
    store_within(out, loss.out + first, room);
  });
}

void evaluate(PointwiseLoss loss, const View& out, const View& grad, const View& x, const View& t,
              const View& positive_weight, double scale) {
  visit_real(x.dtype(), [&]<class T> {
    launch_grid(out.device(), evaluate_losses<T>, grid_for(out.device(), divide_up(x.numel(), Vector<T>::kLanes)),
                Pointwise<T>{loss.kind, x.numel(), out.as<T>(), x.as<T>(), t.as<T>(), positive_weight.as<T>(),
                             grad.as<T>(), grad && grad.numel() == 1, static_cast<T>(loss.delta), scale});
  });
}

/// Where each label's score is.
struct Labels {
  Labels(const View& scores, const View& given, int64_t ignored)
      : labels(given.as<int64_t>()),
        count(given.numel()),
        ignored(ignored),
        places(scores.dim() > 2 ? scores.size(2) : 1),
        sample_stride(scores.stride(0)),
        class_stride(scores.stride(1)),
        place_stride(scores.dim() > 2 ? scores.stride(2) : 0) {}

  __device__ bool ignores(int64_t i) const { return labels[i] == ignored; }
  __device__ int64_t score_of(int64_t i) const {
    const int64_t label = labels[i], place = places.take(i);
    return i * sample_stride + label * class_stride + place * place_stride;
  }

  const int64_t* labels;
  int64_t count, ignored;
  Divisor places;
  int64_t sample_stride, class_stride, place_stride;
};

__global__ void __launch_bounds__(kBlock) pick_scores(Elements out, Elements scores, Labels labels) {
  for_each_index(labels.count,
                 [&](int64_t i) { out.set(i, labels.ignores(i) ? 0. : -scores.get<double>(labels.score_of(i))); });
}

__global__ void __launch_bounds__(kBlock)
    place_gradients(Elements scores, Elements grad, int grad_step, Labels labels) {
  for_each_index(labels.count, [&](int64_t i) {
    if (!labels.ignores(i)) scores.set(labels.score_of(i), -grad.get<double>(i * grad_step));
  });
}

}  // namespace

void loss_terms(PointwiseLoss loss, const View& out, const View& x, const View& t, const View& positive_weight,
                double scale) {
  evaluate(loss, out, View(), x, t, positive_weight, scale);
}
PULLBACK_CUDA_KERNEL(loss_terms);

void loss_slopes(PointwiseLoss loss, const View& out, const View& grad, const View& x, const View& t,
                 const View& positive_weight, double scale) {
  evaluate(loss, out, grad, x, t, positive_weight, scale);
}
PULLBACK_CUDA_KERNEL(loss_slopes);

void pick_labels(const View& out, const View& scores, const View& labels, int64_t ignored) {
  launch_grid(out.device(), pick_scores, grid_for(out.device(), labels.numel()), Elements(out), Elements(scores),
              Labels(scores, labels, ignored));
}
PULLBACK_CUDA_KERNEL(pick_labels);

void place_at_labels(const View& scores, const View& grad, const View& labels, int64_t ignored) {
  if (scores.numel() == 0) return;
  const Device device = scores.device();
  set_bytes(device, scores.data, 0, scores.numel() * width_of(scores));
  launch_grid(device, place_gradients, grid_for(device, labels.numel()), Elements(scores), Elements(grad),
              grad.numel() > 1, Labels(scores, labels, ignored));
}
PULLBACK_CUDA_KERNEL(place_at_labels);

}  // namespace pullback::kernels::gpu
