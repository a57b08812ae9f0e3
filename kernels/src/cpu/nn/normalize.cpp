#include "pullback/kernels/internal/normalize.h"

#include <algorithm>
#include <cmath>

#include "cpu/nn/normalize_loops.h"
#include "cpu/reduce/reduce_loops.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

/// Cuts a tensor into cells, each a line of one channel: a whole plane, or a band of rows if channels come last. The
/// loops sum within cells, and the cells of a statistic are then added in order, in float64.
class Cells {
 public:
  Cells(Normalization how, const View& x) : channels_(x.size(1)), by_group_(how.kind == Normalization::Group) {
    groups_ = by_group_ ? how.count : channels_;
    samples_ = x.size(0), positions_ = x.numel() / (samples_ * channels_);
    planar_ = channels_ == 1 || (x.is_contiguous() && positions_ > 1);
    if (!by_group_ && (!planar_ || channels_ == 1)) positions_ *= samples_, samples_ = 1;
    length_ = planar_ ? positions_ : std::min(positions_, kBandRows);
    bands_ = divide_up(positions_, length_);
  }

  int64_t count() const { return samples_ * bands_ * channels_; }
  int64_t channels() const { return channels_; }
  int64_t statistics() const { return by_group_ ? samples_ * groups_ : groups_; }
  /// How many elements share a statistic.
  double population() const {
    return static_cast<double>(samples_ * positions_ * channels_) / static_cast<double>(statistics());
  }

  void for_each_bundle(FunctionRef<void(const Bundle&)> body) const {
    if (planar_)
      return for_each_piece(count(), length_, [&](int64_t first, int64_t last) {
        body({first, first * length_, last - first, length_, 1});
      });
    for_each_piece(samples_ * bands_, length_ * channels_, [&](int64_t first, int64_t last) {
      for (int64_t band = first; band < last; ++band) {
        const int64_t row = band / bands_ * positions_ + band % bands_ * length_;
        for (int64_t channel = 0; channel < channels_; channel += Bundle::kMaxColumns)
          body({band * channels_ + channel, row * channels_ + channel,
                std::min(Bundle::kMaxColumns, channels_ - channel), length_of(band % bands_), channels_});
      }
    });
  }

  /// Calls `body(cell, statistic, channel, length)` for each cell in order.
  template <class Body>
  void for_each(Body body) const {
    const int64_t width = channels_ / groups_;
    for (int64_t sample = 0, cell = 0; sample < samples_; ++sample)
      for (int64_t band = 0; band < bands_; ++band) {
        const auto length = static_cast<double>(length_of(band));
        for (int64_t statistic = by_group_ ? sample * groups_ : 0, channel = 0; channel < channels_; ++statistic)
          for (const int64_t end = channel + width; channel < end; ++channel) body(cell++, statistic, channel, length);
      }
  }

 private:
  static constexpr int64_t kBandRows = 128;

  int64_t length_of(int64_t band) const { return std::min(length_, positions_ - band * length_); }

  int64_t channels_;
  bool by_group_, planar_;
  int64_t groups_, samples_, positions_, length_, bands_;
};

/// Several arrays of one length, in one allocation.
template <class T>
class Arrays {
 public:
  Arrays(int64_t count, int64_t length) : memory_(count * length), count_(count), length_(length) {}
  T* operator[](int64_t index) const { return &memory_[index * length_]; }
  void clear() const { std::fill_n(memory_.data(), count_ * length_, 0); }

 private:
  Scratch<T> memory_;
  int64_t count_, length_;
};

template <class T>
Scratch<double> inverse_deviations(const View& statistics, double eps) {
  const int64_t count = statistics.size(1);
  Scratch<double> inverse(count);
  for (int64_t i = 0; i < count; ++i) inverse[i] = 1 / std::sqrt(statistics.as<T>()[count + i] + eps);
  return inverse;
}

template <class T>
void measure(const Cells& cells, T* statistics, const T* x) {
  const int64_t count = cells.statistics();
  const Arrays<T> of_cell(3, cells.count());
  T *means = of_cell[0], *remainders = of_cell[1], *squares = of_cell[2];
  cells.for_each_bundle(
      [&](const Bundle& bundle) { normalize_loops(T()).moments(bundle, means, remainders, squares, x); });

  const Arrays<double> totals(3, count);
  totals.clear();
  double *mean = totals[0], *remainder = totals[1], *square = totals[2];
  cells.for_each([=](int64_t cell, int64_t i, int64_t, double length) { mean[i] += means[cell] * length; });
  for (int64_t i = 0; i < count; ++i) mean[i] = static_cast<T>(mean[i] / cells.population());
  cells.for_each([=](int64_t cell, int64_t i, int64_t, double length) {
    const double gap = means[cell] - mean[i];
    remainder[i] += (gap + remainders[cell]) * length;
    square[i] += squares[cell] + gap * (gap + 2 * remainders[cell]) * length;
  });
  for (int64_t i = 0; i < count; ++i) {
    remainder[i] /= cells.population();
    statistics[i] = mean[i], statistics[2 * count + i] = remainder[i];
    statistics[count + i] = std::max(square[i] / cells.population() - remainder[i] * remainder[i], 0.0);
  }
}

/// What rounding left of each mean, or null for frozen ones.
template <class T>
const T* remainders_of(Normalization how, const View& statistics) {
  return how.frozen ? nullptr : statistics.as<T>() + 2 * statistics.size(1);
}

template <class T>
void channels_forward(Normalization how, T* out, const View& statistics, const View& in, const T* weight,
                      const T* bias) {
  const Cells cells(how, in);
  if (!how.frozen) measure(cells, statistics.as<T>(), in.as<T>());
  const Scratch<double> inverses = inverse_deviations<T>(statistics, how.eps);
  const Arrays<T> of_cell(3, cells.count());
  T *centre = of_cell[0], *scale = of_cell[1], *shift = of_cell[2];
  const T* remainder = remainders_of<T>(how, statistics);
  cells.for_each(
      [=, mean = statistics.as<T>(), inverse = inverses.data()](int64_t cell, int64_t i, int64_t channel, double) {
        centre[cell] = mean[i];
        scale[cell] = weight ? inverse[i] * weight[channel] : inverse[i];
        shift[cell] = (bias ? bias[channel] : 0) - (remainder ? remainder[i] * scale[cell] : 0);
      });
  cells.for_each_bundle([&](const Bundle& bundle) {
    normalize_loops(T()).map(bundle, out, nullptr, in.as<T>(), {centre, scale, shift, nullptr});
  });
}

template <class T>
void channels_backward(Normalization how, T* x_grad, T* weight_grad, T* bias_grad, const T* grad,
                       const View& statistics, const View& in, const T* weight) {
  const Cells cells(how, in);
  const NormalizeLoops<T>& loops = normalize_loops(T());
  const Scratch<double> inverses = inverse_deviations<T>(statistics, how.eps);
  const double* inverse = inverses.data();
  const T* remainder = remainders_of<T>(how, statistics);
  const Arrays<T> of_cell(4, cells.count());
  T *centre = of_cell[0], *gain = of_cell[1], *sums = of_cell[2], *products = of_cell[3];
  cells.for_each([=, mean = statistics.as<T>()](int64_t cell, int64_t i, int64_t channel, double) {
    centre[cell] = mean[i];
    gain[cell] = weight ? inverse[i] * weight[channel] : inverse[i];
  });

  const Arrays<double> of_channel(2, cells.channels()), of_statistic(2, cells.statistics());
  double *level = of_statistic[0], *tilt = of_statistic[1];
  if (!how.frozen || weight_grad || bias_grad) {
    cells.for_each_bundle(
        [&](const Bundle& bundle) { loops.direct(bundle, sums, products, grad, in.as<T>(), centre); });
    of_channel.clear(), of_statistic.clear();
    double *weight_total = of_channel[0], *bias_total = of_channel[1];
    cells.for_each([=](int64_t cell, int64_t i, int64_t channel, double) {
      if (remainder) products[cell] -= remainder[i] * sums[cell];
      weight_total[channel] += products[cell] * inverse[i], bias_total[channel] += sums[cell];
      level[i] += double{gain[cell]} * sums[cell], tilt[i] += double{gain[cell]} * products[cell];
    });
    if (weight_grad) std::copy_n(weight_total, cells.channels(), weight_grad);
    if (bias_grad) std::copy_n(bias_total, cells.channels(), bias_grad);
  }
  if (!x_grad) return;

  if (how.frozen) {
    std::fill_n(centre, cells.count(), 0);
    return cells.for_each_bundle([&](const Bundle& bundle) {
      loops.map(bundle, x_grad, nullptr, grad, {centre, gain, centre, nullptr});
    });
  }
  T *shift = sums, *scale = products;
  cells.for_each([=, share = -1 / cells.population()](int64_t cell, int64_t i, int64_t, double) {
    scale[cell] = tilt[i] * inverse[i] * inverse[i] * share;
    shift[cell] = level[i] * share - remainder[i] * scale[cell];
  });
  cells.for_each_bundle([&](const Bundle& bundle) {
    loops.map(bundle, x_grad, grad, in.as<T>(), {centre, scale, shift, gain});
  });
}

template <class T>
LayerRows<T> layer_rows(Normalization how, const View& statistics, const View& in, const T* weight) {
  T* means = statistics.as<T>();
  return {in.as<T>(),
          weight,
          means,
          means + statistics.size(1),
          means + 2 * statistics.size(1),
          how.eps,
          how.kind == Normalization::Layer};
}

Bundle rows_from(int64_t first, int64_t last, int64_t length) {
  return {first, first * length, last - first, length, 1};
}

template <class T>
void layer_forward(Normalization how, T* out, const View& statistics, const View& in, const T* weight, const T* bias) {
  for_each_piece(statistics.size(1), how.count, [&](int64_t first, int64_t last) {
    normalize_loops(T()).layer_forward(rows_from(first, last, how.count), layer_rows(how, statistics, in, weight), out,
                                       bias);
  });
}

template <class T>
void layer_backward(Normalization how, T* x_grad, T* weight_grad, T* bias_grad, const T* grad, const View& statistics,
                    const View& in, const T* weight) {
  // Each chunk of rows has its own share of the parameters' gradients. The shape alone decides where chunks end.
  const int64_t rows = statistics.size(1), length = how.count;
  const int64_t step = std::clamp<int64_t>(std::max(rows / 16, 4096 / length), 4, 256), chunks = divide_up(rows, step);
  const int64_t pitch = weight_grad || bias_grad ? round_up(2 * length, 16) : 0;
  const Scratch<T> shares(chunks * pitch);
  for_each_piece(chunks, step * length, [&](int64_t first, int64_t last) {
    for (int64_t chunk = first; chunk < last; ++chunk) {
      T* share = pitch ? shares.data() + chunk * pitch : nullptr;
      std::fill_n(share, pitch, 0);
      normalize_loops(T()).layer_backward(rows_from(chunk * step, std::min(rows, (chunk + 1) * step), length),
                                          layer_rows(how, statistics, in, weight), x_grad, share,
                                          share ? share + length : nullptr, grad);
    }
  });
  if (!pitch) return;
  const Arrays<double> totals(2, length);
  totals.clear();
  real_loops(ReduceOp::Sum, in.dtype()).down(totals[0], {shares.data(), chunks, 2 * length, pitch, nullptr});
  if (weight_grad) std::copy_n(totals[0], length, weight_grad);
  if (bias_grad) std::copy_n(totals[1], length, bias_grad);
}

bool by_channel(Normalization how) { return how.kind == Normalization::Batch || how.kind == Normalization::Group; }

void forward_on_cpu(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                    const View& bias) {
  visit_real(in.dtype(), [&]<class T> {
    const auto kernel = by_channel(how) ? channels_forward<T> : layer_forward<T>;
    kernel(how, out.as<T>(), statistics, in, weight.as<T>(), bias.as<T>());
  });
}

void backward_on_cpu(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                     const View& grad, const View& statistics, const View& in, const View& weight) {
  visit_real(in.dtype(), [&]<class T> {
    const auto kernel = by_channel(how) ? channels_backward<T> : layer_backward<T>;
    kernel(how, in_grad.as<T>(), weight_grad.as<T>(), bias_grad.as<T>(), grad.as<T>(), statistics, in, weight.as<T>());
  });
}

}  // namespace

PULLBACK_KERNEL(normalize, forward_on_cpu);
PULLBACK_KERNEL(normalize_frozen, forward_on_cpu);
PULLBACK_KERNEL(normalize_backward, backward_on_cpu);

}  // namespace pullback::kernels
