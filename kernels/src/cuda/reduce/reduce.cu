// Reductions over any dimensions of any layout.

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "cuda/common/floats.h"
#include "cuda/common/vectors.h"
#include "cuda/reduce/fold_lines.h"
#include "cuda/reduce/moments.h"
#include "pullback/kernels/internal/reduce.h"

namespace pullback::kernels::gpu {
namespace {

constexpr int kQuad = 4;

/// Each output's terms are a line. Both sets of axes follow the input's order in memory.
struct Reduction {
  Reduction(const View& output, const View& input, DimMask dims, Finish finish) : in(input), out(output), how(finish) {
    struct Axis {
      int64_t size, in_stride, out_stride;
      bool is_reduced;
    };
    Axis axes[kMaxDims];
    int rank = 0;
    for (int64_t dim = input.dim() - 1, out_dim = output.dim(); dim >= 0; --dim) {
      if (input.size(dim) == 1) continue;
      const bool is_reduced = dims >> dim & 1;
      while (!is_reduced && output.size(--out_dim) == 1) {
      }
      axes[rank++] = {input.size(dim), input.stride(dim), is_reduced ? 0 : output.stride(out_dim), is_reduced};
    }
    std::stable_sort(axes, axes + rank, [](Axis a, Axis b) { return distance(a.in_stride) < distance(b.in_stride); });
    for (const Axis& axis : ArrayRef<Axis>(axes, axes + rank))
      axis.is_reduced ? reduced.add(axis.size, {axis.in_stride * in.width})
                      : kept.add(axis.size, {axis.in_stride * in.width, axis.out_stride});
  }

  /// A repeated dimension counts as the outermost.
  static uint64_t distance(int64_t stride) { return static_cast<uint64_t>(stride) - 1; }

  int64_t neighbours() const {
    return distance(kept.strides[0][0]) < distance(reduced.strides[0][0]) ? kept.inner_size() : 1;
  }

  bool has_quads() const {
    const int64_t bytes = kQuad * in.width;
    return reduced.count > 0 && reduced.strides[0][0] == in.width && reduced.inner_size() % kQuad == 0 &&
           reduced.aligns_rows(0, in.data, bytes) && kept.aligns_rows(0, in.data, bytes) &&
           kept.strides[0][0] % bytes == 0;
  }

  __device__ double finished(double total) const {
    if (how.divisor != 1) total /= how.divisor;
    return how.root ? std::sqrt(total) : total;
  }

  Elements in, out;
  Finish how;
  Layout<2> kept;  ///< The input's strides in bytes, and the output's in elements.
  Layout<1> reduced;
};

/// `Stored` is float, double, uint16_t for either 16-bit float, or int64_t for any integer.
template <class Stored, int kLanes>
struct Terms : Reduction {
  using Number = std::conditional_t<std::is_same_v<Stored, int64_t>, int64_t, double>;
  using Raw = Vector<Stored, kLanes>;

  explicit Terms(const Reduction& reduction) : Reduction(reduction) {
    if (kLanes > 1) reduced.coarsen(kLanes);
  }

  __device__ Raw fetch_from(int64_t start, int64_t position) const {
    const int64_t offset = start + reduced.offsets(position)[0];
    if constexpr (std::is_same_v<Stored, int64_t>)
      return {in.load<int64_t>(offset)};
    else
      return at<Raw>(in.data, offset);
  }

  __device__ Number number(Stored stored) const {
    if constexpr (std::is_same_v<Stored, uint16_t>)
      return widened(stored, in.dtype);
    else
      return stored;
  }
};

template <class Stored, int kLanes>
struct Folding : Terms<Stored, kLanes> {
  using Base = Terms<Stored, kLanes>;
  using Total = typename Base::Number;
  // Unsigned arithmetic wraps around where signed arithmetic would be undefined.
  using Wrapping = std::conditional_t<std::is_integral_v<Total>, uint64_t, double>;

  Folding(const Reduction& reduction, ReduceOp fold) : Base(reduction), fold(fold) {}

  __device__ bool keeps_larger() const { return fold == ReduceOp::Max || fold == ReduceOp::AbsMax; }
  __device__ bool keeps_smaller() const { return fold == ReduceOp::Min || fold == ReduceOp::AbsMin; }

  __device__ Total term(Total x) const {
    if (fold == ReduceOp::CountNonzero) return x != 0;
    if constexpr (std::is_floating_point_v<Total>) {
      if (fold == ReduceOp::SquareSum) return x * x;
      if (fold == ReduceOp::NanSum) return is_nan(x) ? 0 : x;
      if (fold >= ReduceOp::AbsSum) return std::fabs(x);
    }
    return x;
  }

  __device__ Total identity() const {
    return keeps_larger() ? kLowest<Total> : keeps_smaller() ? kHighest<Total> : fold == ReduceOp::Product;
  }
  __device__ int64_t line(int64_t number) const { return this->kept.offsets(number)[0]; }
  __device__ typename Base::Raw fetch(int64_t start, int64_t i) const { return this->fetch_from(start, i); }
  __device__ Total absorb(Total total, int64_t, typename Base::Raw raw, int64_t) const {
    if (fold == ReduceOp::Sum) {
      for (const Stored x : raw.lanes) total = static_cast<Wrapping>(total) + this->number(x);
    } else {
      for (const Stored x : raw.lanes) total = merge(total, term(this->number(x)));
    }
    return total;
  }
  __device__ Total merge(Total a, Total b) const {
    if (keeps_larger()) return b > a || is_nan(b) ? b : a;
    if (keeps_smaller()) return b < a || is_nan(b) ? b : a;
    return fold == ReduceOp::Product ? static_cast<Wrapping>(a) * b : static_cast<Wrapping>(a) + b;
  }
  __device__ void finish(int64_t number, Total total) const {
    if constexpr (std::is_floating_point_v<Total>) total = this->finished(total);
    this->out.set(this->kept.offsets(number)[1], total);
  }

  ReduceOp fold;
};

/// Where a pass over the deviations measures from, and what it writes.
struct Centring {
  Elements mean, remainder;
  const double* given;  ///< If null, each line's first element serves.
  double* found;        ///< If not null, the means go here and nothing else is written.
};

/// Sums the deviations from a centre and their squares, which gives both moments in one pass.
template <class Stored, int kLanes>
struct Deviating : Terms<Stored, kLanes>, Summing<Two<double>> {
  using Base = Terms<Stored, kLanes>;
  struct Line {
    int64_t start;
    double centre;
  };

  Deviating(const Reduction& reduction, const Centring& centring) : Base(reduction), centring(centring) {}

  __device__ Line line(int64_t number) const {
    const int64_t start = this->kept.offsets(number)[0];
    const double centre = centring.given            ? centring.given[number]
                          : this->reduced.count > 0 ? this->number(at<Stored>(this->in.data, start))
                                                    : 0;
    return {start, std::isfinite(centre) ? centre : 0};
  }
  __device__ typename Base::Raw fetch(Line line, int64_t i) const { return this->fetch_from(line.start, i); }
  __device__ Total absorb(Total total, Line line, typename Base::Raw raw, int64_t) const {
    for (const Stored x : raw.lanes) {
      const double deviation = this->number(x) - line.centre;
      total = {total.first + deviation, std::fma(deviation, deviation, total.second)};
    }
    return total;
  }
  __device__ void finish(int64_t number, Total total) const {
    const auto count = static_cast<double>(this->reduced.count * kLanes);
    const double shift = total.first / count, mean = line(number).centre + shift;
    if (centring.found) {
      centring.found[number] = mean;
      return;
    }
    const bool overflowed = std::isinf(total.second) && std::isfinite(shift);
    const double squares = count == 0 || overflowed ? total.second : total.second - total.first * shift;
    const int64_t index = this->kept.offsets(number)[1];
    this->out.set(index, this->finished(squares < 0 ? 0 : squares));
    if (centring.mean.data) centring.mean.set(index, mean);
    if (centring.remainder.data)
      centring.remainder.set(index, line(number).centre - static_cast<Real<Stored>>(mean) + shift);
  }

  Centring centring;
};

template <class Job>
void run(Device device, const Job& job) {
  fold_lines(device, job, job.kept.count, job.reduced.count, job.neighbours());
}

template <template <class, int> class Job, class Stored, class Setting>
void run_in_quads_if_possible(Device device, const Reduction& reduction, const Setting& setting) {
  if (reduction.has_quads()) return run(device, Job<Stored, kQuad>(reduction, setting));
  run(device, Job<Stored, 1>(reduction, setting));
}

}  // namespace

void reduce(ReduceOp fold, const View& out, const View& in, DimMask dims, Finish finish) {
  if (out.numel() == 0) return;
  const Device device = out.device();
  const Reduction reduction(out, in, dims, finish);
  if (in.dtype() == kFloat) return run_in_quads_if_possible<Folding, float>(device, reduction, fold);
  if (isReducedFloatingType(in.dtype())) return run_in_quads_if_possible<Folding, uint16_t>(device, reduction, fold);
  if (in.dtype() == kDouble) return run(device, Folding<double, 1>(reduction, fold));
  run(device, Folding<int64_t, 1>(reduction, fold));
}
PULLBACK_CUDA_KERNEL(reduce);

void split_moments(const View& spread, const View& mean, const View& remainder, const View& in, DimMask dims,
                   Finish finish) {
  if (spread.numel() == 0) return;
  const Device device = spread.device();
  const Reduction reduction(spread, in, dims, finish);
  const Centring once{mean, remainder, nullptr, nullptr};
  if (in.dtype() == kFloat) return run_in_quads_if_possible<Deviating, float>(device, reduction, once);
  if (in.dtype() != kDouble) return run_in_quads_if_possible<Deviating, uint16_t>(device, reduction, once);
  // Float64 has no wider type to sum in, so a first pass finds a centre that loses no digits.
  const DeviceMemory centres(device, spread.numel() * sizeof(double));
  run(device, Deviating<double, 1>(reduction, {{}, {}, nullptr, centres.as<double>()}));
  run(device, Deviating<double, 1>(reduction, {mean, remainder, centres.as<double>(), nullptr}));
}

void moments(const View& spread, const View& mean, const View& in, DimMask dims, Finish finish) {
  split_moments(spread, mean, {}, in, dims, finish);
}
PULLBACK_CUDA_KERNEL(moments);

}  // namespace pullback::kernels::gpu
