// Batch and group normalisation. A cell is one channel of one sample, and all its elements share their coefficients.

#include "cuda/nn/channel_norm.h"

#include <cmath>

#include "cuda/common/floats.h"
#include "cuda/reduce/fold_lines.h"
#include "cuda/reduce/moments.h"

namespace pullback::kernels::gpu {
namespace {

struct Cells {
  Cells(Normalization how, const View& x)
      : by_group(how.kind == Normalization::Group),
        samples(x.size(0)),
        positions(x.numel() / (samples * x.size(1))),
        groups(by_group ? how.count : x.size(1)),
        channels(x.size(1)),
        group_size(x.size(1) / groups),
        planar(x.is_contiguous() && positions > 1) {
    // Where channels come last, a batch's samples follow one another like the positions of a single one.
    if (!by_group && !planar) positions *= samples, samples = 1;
    lines = planar ? LineSet(samples * x.size(1), positions, 1) : LineSet(samples, positions, x.size(1));
  }

  int64_t statistics() const { return by_group ? samples * groups : groups; }
  /// How many elements share a statistic.
  int64_t population() const { return lines.count * positions / statistics(); }

  __device__ int64_t channel_of(int64_t cell) const { return channels.take(cell); }
  __device__ int64_t statistic_of(int64_t cell) const {
    return by_group ? group_size.quotient(cell) : channel_of(cell);
  }

  bool by_group;
  int64_t samples, positions, groups;
  Divisor channels, group_size;
  bool planar;
  LineSet lines{1, 1, 1};
};

template <class S>
struct Normalizer {
  using T = Real<S>;

  Normalizer(Normalization how, const View& statistics, const View& in, const View& weights)
      : cells(how, in),
        x(in),
        weight(weights.as<T>()),
        means(statistics.as<T>()),
        variances(means + statistics.size(1)),
        remainders(how.frozen ? nullptr : variances + statistics.size(1)),
        eps(static_cast<T>(how.eps)) {}

  __device__ T mean(int64_t cell) const { return means[cells.statistic_of(cell)]; }
  __device__ T remainder(int64_t cell) const { return remainders ? remainders[cells.statistic_of(cell)] : 0; }
  __device__ T inverse_deviation(int64_t cell) const {
    return 1 / std::sqrt(variances[cells.statistic_of(cell)] + eps);
  }
  __device__ T gain(int64_t cell) const {
    return weight ? inverse_deviation(cell) * weight[cells.channel_of(cell)] : inverse_deviation(cell);
  }

  Cells cells;
  Floats<S> x;
  const T *weight, *means, *variances, *remainders;
  T eps;
};

/// Writes `value(fetch(offset))` to this thread's elements of a cell, which `chunks` teams share. Several are fetched
/// before any is written, so that their loads overlap.
template <class S, class Fetch, class Value>
__device__ __forceinline__ void sweep(Floats<S> out, const LineSet& lines, int64_t cell, const Teams& teams, int chunks,
                                      Fetch fetch, Value value) {
  constexpr int kAtOnce = sizeof(S) == 2 ? 8 : 4;
  const int64_t start = lines.start(cell), step = int64_t{chunks} * teams.size();
#pragma unroll 1
  for (int64_t i = int64_t{blockIdx.x % chunks} * teams.size() + teams.member(); i < lines.length;
       i += kAtOnce * step) {
    decltype(fetch(start)) fetched[kAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k)
      if (i + k * step < lines.length) fetched[k] = fetch(start + (i + k * step) * lines.stride());
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k)
      if (i + k * step < lines.length) out.set(start + (i + k * step) * lines.stride(), value(fetched[k]));
  }
}

int chunks_for(const LineSet& lines, const Teams& teams) {
  return static_cast<int>(std::min(divide_up(lines.length, teams.size() * Teams::kShare),
                                   divide_up(4 * kEnoughThreads, lines.count * teams.size())));
}

template <class S>
__global__ void __launch_bounds__(kBlock, kRoomyBlocks)
    normalize_cells(Floats<S> out, Normalizer<S> norm, const Real<S>* bias, Teams teams, int chunks) {
  using T = Real<S>;
  const int64_t cell = teams.line(blockIdx.x / chunks);
  if (cell >= teams.lines()) return;
  const T mean = norm.mean(cell), gain = norm.gain(cell);
  const T shift = (bias ? bias[norm.cells.channel_of(cell)] : 0) - norm.remainder(cell) * gain;
  sweep(
      out, norm.cells.lines, cell, teams, chunks, [&](int64_t at) { return norm.x.data[at]; },
      [&](S x) { return std::fma(norm.x.widen(x) - mean, gain, shift); });
}

/// The sums of the gradient, and of its products with the centred input.
using GradientSums = Two<double>;

/// `of_statistic` is null if the statistics are constant. `portion` is one over their population.
template <class S>
__global__ void __launch_bounds__(kBlock, kRoomyBlocks)
    cell_gradients(Floats<S> out, Floats<S> grad, Normalizer<S> norm, const GradientSums* of_statistic, double portion,
                   Teams teams, int chunks) {
  using T = Real<S>;
  const int64_t cell = teams.line(blockIdx.x / chunks);
  if (cell >= teams.lines()) return;
  const T gain = norm.gain(cell);
  if (!of_statistic)
    return sweep(
        out, norm.cells.lines, cell, teams, chunks, [&](int64_t at) { return grad.data[at]; },
        [&](S g) { return grad.widen(g) * gain; });
  const GradientSums sums = of_statistic[norm.cells.statistic_of(cell)];
  const T mean = norm.mean(cell), inverse = norm.inverse_deviation(cell);
  const auto scale = static_cast<T>(-sums.second * inverse * inverse * portion);
  const auto shift = static_cast<T>(-sums.first * portion) - norm.remainder(cell) * scale;
  sweep(
      out, norm.cells.lines, cell, teams, chunks,
      [&](int64_t at) {
        return Two<S>{grad.data[at], norm.x.data[at]};
      },
      [&](Two<S> both) {
        return std::fma(grad.widen(both.first), gain, std::fma(norm.x.widen(both.second) - mean, scale, shift));
      });
}

template <class S>
struct CellGradientSums : Summing<GradientSums> {
  using T = Real<S>;
  struct Line {
    int64_t start;
    T mean;
  };

  __device__ Line line(int64_t cell) const { return {norm.cells.lines.start(cell), norm.mean(cell)}; }
  __device__ Two<T> fetch(Line line, int64_t i) const {
    const int64_t at = line.start + i * norm.cells.lines.stride();
    return {grad[at], norm.x[at]};
  }
  __device__ Total absorb(Total total, Line line, Two<T> raw, int64_t) const {
    return total + Total{raw.first, raw.first * (raw.second - line.mean)};
  }
  __device__ void finish(int64_t cell, Total total) const {
    of_cell[cell] = {total.first, total.second - norm.remainder(cell) * total.first};
  }

  GradientSums* of_cell;
  Floats<S> grad;
  Normalizer<S> norm;
};

/// Adds up the cells `number * line_step + i * step`, for the parameters, for the statistics, or for both.
template <class S>
struct CellTotals : Summing<Two<GradientSums>> {
  using T = Real<S>;

  __device__ int64_t line(int64_t number) const { return number * line_step; }
  __device__ GradientSums fetch(int64_t first, int64_t i) const { return of_cell[first + i * step]; }
  __device__ Total absorb(Total total, int64_t first, GradientSums sums, int64_t i) const {
    const T inverse = norm.inverse_deviation(first + i * step), gain = norm.gain(first + i * step);
    return total + Total{{sums.first, sums.second * inverse}, {sums.first * gain, sums.second * gain}};
  }
  __device__ void finish(int64_t number, Total total) const {
    if (bias_grad) bias_grad[number] = static_cast<T>(total.first.first);
    if (weight_grad) weight_grad[number] = static_cast<T>(total.first.second);
    if (of_statistic) of_statistic[number] = total.second;
  }

  T *weight_grad, *bias_grad;
  GradientSums* of_statistic;
  const GradientSums* of_cell;
  int64_t line_step, step;
  Normalizer<S> norm;
};

void measure(const Cells& cells, const View& statistics, const View& in) {
  const int64_t channels = cells.channels.value(), width = cells.group_size.value(), positions = cells.positions;
  const int64_t channel_stride = cells.planar ? positions : 1, count = cells.statistics();
  const View grouped =
      in.restrided({cells.samples, cells.groups, width, positions},
                   {channels * positions, width * channel_stride, channel_stride, cells.lines.stride()});
  const auto row = [&](int64_t number) {
    return statistics.restrided({count / cells.groups, cells.groups}, {cells.groups, 1}, number * count);
  };
  split_moments(row(1), row(0), row(2), grouped, cells.by_group ? 0b1100 : 0b1101,
                {static_cast<double>(cells.population())});
}

}  // namespace

void normalize_channels(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                        const View& bias) {
  visit_stored(in.dtype(), [&]<class S> {
    const Normalizer<S> norm(how, statistics, in, weight);
    if (!how.frozen) measure(norm.cells, statistics, in);
    const LineSet& lines = norm.cells.lines;
    const Teams teams(lines.count, lines.length, lines.stride());
    const int chunks = chunks_for(lines, teams);
    launch_grid(in.device(), normalize_cells<S>, teams.grid(chunks), out, norm, bias.as<Real<S>>(), teams, chunks);
  });
}

void normalize_channels_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                                 const View& grad, const View& statistics, const View& in, const View& weight) {
  const Device device = in.device();
  visit_stored(in.dtype(), [&]<class S> {
    const Normalizer<S> norm(how, statistics, in, weight);
    const Cells& cells = norm.cells;
    const LineSet& lines = cells.lines;
    const int64_t channels = cells.channels.value(), width = cells.group_size.value();
    const DeviceMemory sums(device, (lines.count + cells.statistics()) * sizeof(GradientSums));
    GradientSums* const of_cell = sums.as<GradientSums>();
    GradientSums* const of_statistic = in_grad && !how.frozen ? of_cell + lines.count : nullptr;

    if (of_statistic || weight_grad || bias_grad)
      fold_lines(device, CellGradientSums<S>{{}, of_cell, grad, norm}, lines.count, lines.length, lines.stride());
    GradientSums* const of_channel = cells.by_group ? nullptr : of_statistic;
    if (of_channel || weight_grad || bias_grad)
      fold_lines(
          device,
          CellTotals<S>{{}, weight_grad.as<Real<S>>(), bias_grad.as<Real<S>>(), of_channel, of_cell, 1, channels, norm},
          channels, cells.samples, channels);
    if (of_statistic && cells.by_group)
      fold_lines(device, CellTotals<S>{{}, nullptr, nullptr, of_statistic, of_cell, width, 1, norm}, cells.statistics(),
                 width);
    if (!in_grad) return;
    const Teams teams(lines.count, lines.length, lines.stride());
    const int chunks = chunks_for(lines, teams);
    launch_grid(device, cell_gradients<S>, teams.grid(chunks), in_grad, grad, norm, of_statistic,
                1 / static_cast<double>(cells.population()), teams, chunks);
  });
}

}  // namespace pullback::kernels::gpu
