// Forward reads the logits once, and backward reads them once more as it writes their gradient.

#include <cmath>

#include "cuda/common/floats.h"
#include "cuda/common/vectors.h"
#include "cuda/reduce/fold_lines.h"
#include "pullback/kernels/internal/losses.h"

namespace pullback::kernels::gpu {
namespace {

/// The rows of logits in pieces that are cut where memory is aligned, so that all but a row's first and last are
/// whole vectors even if the number of classes is odd.
template <class S>
struct LogitRows {
  using T = Real<S>;
  static constexpr int kLanes = Vector<S>::kLanes;

  struct Piece {
    int64_t offset;
    int count;  ///< A row's last piece may have none.
  };

  LogitRows(const View& statistics, const View& logits, const View& given, int64_t ignored)
      : x(logits),
        peaks(statistics.as<T>()),
        shifts(peaks + logits.size(0)),
        labels(given.as<int64_t>()),
        ignored(ignored),
        classes(logits.size(1)),
        pieces(divide_up(classes, kLanes) + 1) {}

  __device__ Piece piece(int64_t row, int64_t number) const {
    const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(x.data + row * classes) / sizeof(S) % kLanes);
    const int64_t start = number * kLanes - lead, first = std::max<int64_t>(start, 0);
    return {row * classes + first, static_cast<int>(std::min(start + kLanes, classes) - first)};
  }

  Floats<S> x;
  T *peaks, *shifts;
  const int64_t* labels;
  int64_t ignored, classes;
  Divisor pieces;
};

template <class S>
struct RowLosses : LogitRows<S> {
  using T = Real<S>;
  /// The highest logit so far, and the sum of the exponentials below it.
  struct Total {
    T peak, sum;
  };
  struct Raw {
    Vector<S> logits;
    int count;
  };

  /// What is subtracted from the logits. A NaN is never the peak, but it spoils the sum.
  static __device__ T base(T peak) { return peak == kLowest<T> ? 0 : peak; }

  __device__ Total identity() const { return {kLowest<T>, 0}; }
  __device__ int64_t line(int64_t row) const { return row; }
  __device__ Raw fetch(int64_t row, int64_t number) const {
    const auto piece = this->piece(row, number);
    return {load_within(this->x.data + piece.offset, piece.count), piece.count};
  }
  __device__ Total absorb(Total total, int64_t, const Raw& raw, int64_t) const {
    T logits[LogitRows<S>::kLanes], peak = total.peak;
#pragma unroll
    for (int lane = 0; lane < LogitRows<S>::kLanes; ++lane) {
      logits[lane] = lane < raw.count ? this->x.widen(raw.logits[lane]) : kLowest<T>;
      if (logits[lane] > peak) peak = logits[lane];
    }
    T sum = 0;
#pragma unroll
    for (const T logit : logits) sum += std::exp(logit - base(peak));
    return {peak, std::fma(total.sum, std::exp(total.peak - base(peak)), sum)};
  }
  __device__ Total merge(Total a, Total b) const {
    const T peak = b.peak > a.peak ? b.peak : a.peak;
    return {peak, a.sum * std::exp(a.peak - base(peak)) + b.sum * std::exp(b.peak - base(peak))};
  }
  __device__ void finish(int64_t row, Total total) const {
    const int64_t label = this->labels[row];
    const T shift = std::log(total.sum);
    this->peaks[row] = total.peak, this->shifts[row] = shift;
    losses[row] = label == this->ignored ? 0 : shift - (this->x[row * this->classes + label] - total.peak);
  }

  T* losses;
};

template <class S>
__global__ void __launch_bounds__(kBlock)
    logit_gradients(Floats<S> out, const Real<S>* grad, LogitRows<S> rows, int64_t count) {
  using T = Real<S>;
  for_each_index(count, [&](int64_t row) {
    const int64_t number = rows.pieces.take(row), label = rows.labels[row];
    const auto piece = rows.piece(row, number);
    const T scale = grad[row], peak = rows.peaks[row], shift = rows.shifts[row];
    const int64_t label_lane = label == rows.ignored ? -1 : row * rows.classes + label - piece.offset;
    Vector<S> values = load_within(rows.x.data + piece.offset, piece.count);
#pragma unroll
    for (int lane = 0; lane < Vector<S>::kLanes; ++lane) {
      const T slope = std::exp(rows.x.widen(values[lane]) - peak - shift) * scale - (lane == label_lane ? scale : 0);
      values[lane] = out.narrow(label == rows.ignored || scale == 0 ? 0 : slope);
    }
    store_within(values, out.data + piece.offset, piece.count);
  });
}

}  // namespace

void cross_entropy(const View& losses, const View& statistics, const View& logits, const View& labels,
                   int64_t ignored) {
  visit_stored(logits.dtype(), [&]<class S> {
    const RowLosses<S> job{{statistics, logits, labels, ignored}, losses.as<Real<S>>()};
    fold_lines(logits.device(), job, logits.size(0), job.pieces.value());
  });
}
PULLBACK_CUDA_KERNEL(cross_entropy);

void cross_entropy_backward(const View& out, const View& grad, const View& statistics, const View& logits,
                            const View& labels, int64_t ignored) {
  visit_stored(logits.dtype(), [&]<class S> {
    const LogitRows<S> rows(statistics, logits, labels, ignored);
    const int64_t count = logits.size(0) * rows.pieces.value();
    launch_grid(out.device(), logit_gradients<S>, grid_for(out.device(), count), out, grad.as<Real<S>>(), rows, count);
  });
}
PULLBACK_CUDA_KERNEL(cross_entropy_backward);

}  // namespace pullback::kernels::gpu
