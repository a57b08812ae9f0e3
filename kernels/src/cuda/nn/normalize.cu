// Layer and RMS normalisation, where a team takes each row, and the way to the other kinds.

#include <cmath>

#include "cuda/common/floats.h"
#include "cuda/nn/channel_norm.h"
#include "cuda/nn/cudnn_layers.h"
#include "cuda/reduce/fold_lines.h"

namespace pullback::kernels::gpu {
namespace {

template <class S>
struct Rows {
  using T = Real<S>;

  Rows(Normalization how, const View& statistics, const View& in, const View& weights)
      : x(in),
        weight(weights.as<T>()),
        means(statistics.as<T>()),
        variances(means + statistics.size(1)),
        remainders(variances + statistics.size(1)),
        length(how.count),
        eps(static_cast<T>(how.eps)),
        centred(how.kind == Normalization::Layer) {}

  __device__ T inverse_deviation(T variance) const { return 1 / std::sqrt(variance + eps); }
  __device__ T weighted(T value, int64_t column) const { return weight ? value * weight[column] : value; }

  Floats<S> x;
  const T* weight;
  T *means, *variances, *remainders;
  int64_t length;
  T eps;
  bool centred;
};

/// A team beyond the last row touches no element, but may read that row's numbers.
__device__ inline int64_t row_of(const Teams& teams) { return std::min(teams.line(), teams.lines() - 1); }

template <class S>
__global__ void __launch_bounds__(kBlock)
    normalize_rows(Floats<S> out, Rows<S> rows, const Real<S>* bias, Teams teams) {
  using T = Real<S>;
  const int64_t row = row_of(teams), start = row * rows.length;
  const HeldShare share(teams, rows.length, [=](int64_t i) { return rows.x[start + i]; });
  const auto length = static_cast<T>(rows.length);
  T mean = 0, remainder = 0, squares = 0;
  if (rows.centred) {
    // Averages the distances from the first element, so a large common offset costs no digits.
    const T first = rows.x[start];
    share.for_each([&](T x, int64_t) { mean += x - first; });
    const T step = teams.sum(mean) / length;
    mean = first + step, remainder = first - mean + step;
  }
  share.for_each([&](T x, int64_t) { squares = std::fma(x - mean, x - mean, squares); });
  const T variance = teams.sum(squares) / length - remainder * remainder, scale = rows.inverse_deviation(variance);
  if (teams.line() == row && teams.member() == 0)
    rows.means[row] = mean, rows.variances[row] = variance, rows.remainders[row] = remainder;
  share.for_each([&](T x, int64_t i) {
    const T y = rows.weighted((x - mean - remainder) * scale, i);
    out.set(start + i, bias ? y + bias[i] : y);
  });
}

template <class S>
__global__ void __launch_bounds__(kBlock) row_gradients(Floats<S> out, Floats<S> grad, Rows<S> rows, Teams teams) {
  using T = Real<S>;
  struct Pair {
    T grad, normal;
  };
  const int64_t row = row_of(teams), start = row * rows.length;
  const T mean = rows.means[row], remainder = rows.remainders[row], scale = rows.inverse_deviation(rows.variances[row]);
  const HeldShare share(teams, rows.length, [=](int64_t i) {
    return Pair{rows.weighted(grad[start + i], i), (rows.x[start + i] - mean - remainder) * scale};
  });
  Two<T> sums{};
  share.for_each([&](Pair x, int64_t) { sums = {sums.first + x.grad, std::fma(x.grad, x.normal, sums.second)}; });
  sums = teams.sum(sums);
  const T portion = 1 / static_cast<T>(rows.length);
  const T level = rows.centred ? sums.first * portion : 0, tilt = sums.second * portion;
  share.for_each([&](Pair x, int64_t i) { out.set(start + i, (x.grad - std::fma(x.normal, tilt, level)) * scale); });
}

/// Sums each column over the rows.
template <class S>
struct ParameterGradients : Summing<Two<double>> {
  using T = Real<S>;
  struct Raw {
    T grad, deviation, variance;
  };

  __device__ int64_t line(int64_t column) const { return column; }
  __device__ Raw fetch(int64_t column, int64_t row) const {
    return {grad[row * rows.length + column],
            rows.x[row * rows.length + column] - rows.means[row] - rows.remainders[row], rows.variances[row]};
  }
  __device__ Total absorb(Total total, int64_t, Raw raw, int64_t) const {
    return total + Total{raw.grad * (raw.deviation * rows.inverse_deviation(raw.variance)), raw.grad};
  }
  __device__ void finish(int64_t column, Total total) const {
    if (weight_grad) weight_grad[column] = static_cast<T>(total.first);
    if (bias_grad) bias_grad[column] = static_cast<T>(total.second);
  }

  T *weight_grad, *bias_grad;
  Floats<S> grad;
  Rows<S> rows;
};

bool by_channel(Normalization how) { return how.kind == Normalization::Batch || how.kind == Normalization::Group; }

}  // namespace

void normalize(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
               const View& bias) {
  if (cudnn_batch_norm(how, out, statistics, in, weight, bias)) return;
  if (by_channel(how)) return normalize_channels(how, out, statistics, in, weight, bias);
  const Teams teams(statistics.size(1), how.count, 1);
  visit_stored(in.dtype(), [&]<class S> {
    launch_grid(in.device(), normalize_rows<S>, teams.grid(), out, Rows<S>(how, statistics, in, weight),
                bias.as<Real<S>>(), teams);
  });
}
PULLBACK_CUDA_KERNEL(normalize);
constexpr auto normalize_frozen = normalize;
PULLBACK_CUDA_KERNEL(normalize_frozen);

void normalize_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                        const View& grad, const View& statistics, const View& in, const View& weight) {
  if (cudnn_batch_norm_backward(how, in_grad, weight_grad, bias_grad, grad, statistics, in, weight)) return;
  if (by_channel(how))
    return normalize_channels_backward(how, in_grad, weight_grad, bias_grad, grad, statistics, in, weight);
  const Teams teams(statistics.size(1), how.count, 1);
  visit_stored(in.dtype(), [&]<class S> {
    const Rows<S> rows(how, statistics, in, weight);
    if (weight_grad || bias_grad)
      fold_lines(in.device(), ParameterGradients<S>{{}, weight_grad.as<Real<S>>(), bias_grad.as<Real<S>>(), grad, rows},
                 how.count, teams.lines(), how.count);
    if (in_grad) launch_grid(in.device(), row_gradients<S>, teams.grid(), in_grad, grad, rows, teams);
  });
}
PULLBACK_CUDA_KERNEL(normalize_backward);

}  // namespace pullback::kernels::gpu
