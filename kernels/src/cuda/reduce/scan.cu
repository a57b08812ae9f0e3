// Running results along lines. One long sum of integers goes to CUB. Floating scans do not, because its single pass
// groups the additions differently from run to run.
//
// A rule has a `State`, which it loads from an element, joins to a later one, and stores.

#include <cmath>
#include <type_traits>

#include "cuda/common/cub_calls.h"
#include "cuda/common/elements.h"
#include "cuda/reduce/fold_lines.h"
#include "pullback/kernels/internal/scan.h"

namespace pullback::kernels::gpu {
namespace {

template <class T>
struct SumOrProduct {
  using State = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

  __device__ State load(int64_t at, int64_t) const { return in.get<T>(at); }
  __device__ State join(State a, State b) const { return multiplies ? a * b : a + b; }
  __device__ void store(int64_t at, State total) const { out.set(at, static_cast<T>(multiplies ? total : total + 0)); }

  Elements out, in;
  bool multiplies;
};

/// A sum that is multiplied by a factor before each term.
struct LinkedSum {
  struct State {
    double factor, sum;
  };

  __device__ State load(int64_t at, int64_t step) const {
    return {step > 0 ? factors.get<double>(at + factor_offset) : 1, in.get<double>(at)};
  }
  __device__ State join(State a, State b) const { return {a.factor * b.factor, a.sum * b.factor + b.sum}; }
  __device__ void store(int64_t at, State total) const { out.set(at, total.sum); }

  Elements out, in, factors;
  int64_t factor_offset;
};

struct ExpSum {
  /// `exp(peak) * scaled`.
  struct State {
    double peak, scaled;
  };

  __device__ State load(int64_t at, int64_t) const { return {in.get<double>(at), 1}; }
  __device__ State join(State a, State b) const {
    if (a.peak == b.peak) return {a.peak, a.scaled + b.scaled};
    const State high = b.peak < a.peak ? a : b, low = b.peak < a.peak ? b : a;
    return {high.peak, high.scaled + low.scaled * std::exp(low.peak - high.peak)};
  }
  __device__ void store(int64_t at, State total) const { out.set(at, total.peak + std::log(total.scaled)); }

  Elements out, in;
};

template <class T>
struct Extremes {
  struct State {
    T value;
    int64_t position;
  };

  __device__ bool beats(T a, T b) const { return !is_nan(b) && (is_nan(a) || (largest ? a > b : a < b)); }

  __device__ State load(int64_t at, int64_t position) const { return {in.get<T>(at), position}; }
  __device__ State join(State a, State b) const { return beats(a.value, b.value) ? a : b; }
  __device__ void store(int64_t at, State best) const { values.set(at, best.value), positions[at] = best.position; }

  Elements values, in;
  int64_t* positions;
  bool largest;
};

/// The first extreme of each whole line.
template <class T>
struct FirstExtremes : Extremes<T> {
  using Total = typename Extremes<T>::State;

  __device__ Total identity() const { return {this->largest ? kLowest<T> : kHighest<T>, kHighest<int64_t>}; }
  __device__ int64_t line(int64_t number) const { return lines.start(number); }
  __device__ T fetch(int64_t start, int64_t i) const {
    const int64_t index = start + i * lines.stride();
    if constexpr (std::is_floating_point_v<T>)
      return at<T>(this->in.data, index * sizeof(T));
    else
      return this->in.template get<T>(index);
  }
  __device__ Total absorb(Total best, int64_t, T value, int64_t i) const { return merge(best, {value, i}); }
  __device__ Total merge(Total a, Total b) const {
    const bool keeps = a.position < b.position ? !this->beats(b.value, a.value) : this->beats(a.value, b.value);
    return {keeps ? a.value : b.value, keeps ? a.position : b.position};
  }
  __device__ void finish(int64_t number, Total best) const { this->store(number, best); }

  LineSet lines;
};

/// `size` neighbouring lanes take each chunk of each line. Neighbouring teams take neighbouring lines.
struct Walk {
  Divisor lines;
  int64_t chunk_length, chunks;
  int size;
};

/// Scans `count` positions with `size` lanes. Lanes of one warp must all make the same number of `rounds`.
template <class Rule, class Load, class Store>
__device__ __forceinline__ void scan_in_rounds(const Rule& rule, int size, int64_t count, int64_t rounds,
                                               const typename Rule::State* before, Load load, Store store) {
  using State = typename Rule::State;
  const int member = static_cast<int>(threadIdx.x) & (size - 1);
  State carried = before ? *before : State{};
#pragma unroll 1
  for (int64_t round = 0, i = member; round < rounds; ++round, i += size) {
    State state = i < count ? load(i) : State{};
#pragma unroll 1
    for (int gap = 1; gap < size; gap *= 2) {
      const State earlier = shuffled(state, [=](unsigned word) { return __shfl_up_sync(kAllLanes, word, gap); });
      if (member >= gap) state = rule.join(earlier, state);
    }
    if (before || round > 0) state = rule.join(carried, state);
    if (i < count) store(i, state);
    carried = size == 1 ? state
                        : shuffled(state, [=](unsigned word) { return __shfl_sync(kAllLanes, word, size - 1, size); });
  }
}

/// Either writes each chunk's total, or writes the results, given the running totals if there are several chunks.
template <class Rule>
__global__ void __launch_bounds__(kBlock, kRoomyBlocks)
    scan_chunks(Rule rule, LineSet lines, Walk walk, bool reverse, typename Rule::State* totals, bool totals_only) {
  int64_t chunk = grid_index() >> (__ffs(walk.size) - 1);
  const int64_t line = walk.lines.take(chunk), first = chunk * walk.chunk_length, start = lines.start(line);
  const int64_t count = std::min(walk.chunk_length, lines.length - first), own = line * walk.chunks + chunk;
  const auto place = [&](int64_t i) {
    return start + (reverse ? lines.length - 1 - first - i : first + i) * lines.stride();
  };
  scan_in_rounds(
      rule, walk.size, count, walk.chunk_length / walk.size,
      !totals_only && chunk > 0 && count > 0 ? totals + own - 1 : nullptr,
      [&](int64_t i) { return rule.load(place(i), first + i); },
      [&](int64_t i, typename Rule::State state) {
        if (!totals_only)
          rule.store(place(i), state);
        else if (i == count - 1)
          totals[own] = state;
      });
}

/// A block of one warp takes each line.
template <class Rule>
__global__ void __launch_bounds__(kWarp) scan_totals(Rule rule, typename Rule::State* totals, int64_t chunks) {
  typename Rule::State* const own = totals + blockIdx.x * chunks;
  scan_in_rounds(
      rule, kWarp, chunks, divide_up(chunks, kWarp), nullptr, [&](int64_t i) { return own[i]; },
      [&](int64_t i, typename Rule::State state) { own[i] = state; });
}

template <class Rule>
void scan_lines(Device device, const Rule& rule, const LineSet& lines, bool reverse = false) {
  using State = typename Rule::State;
  constexpr int64_t kFewestRounds = 32, kRoundsWorthChunks = 4 * kFewestRounds;
  const int size = lines.stride() > 1 ? 1 : 1 << std::bit_width(std::min<uint64_t>(lines.length, kWarp) - 1);
  const int64_t rounds = divide_up(lines.length, size);
  const int64_t wanted =
      rounds < kRoundsWorthChunks ? 1 : std::min(rounds / kFewestRounds, divide_up(kEnoughThreads, lines.count * size));
  const int64_t chunk_length = divide_up(rounds, wanted) * size, chunks = divide_up(lines.length, chunk_length);
  const Walk walk{lines.count, chunk_length, chunks, size};
  const int64_t threads = lines.count * chunks * size,
                block = std::min<int64_t>(divide_up(threads, kWarp) * kWarp, kBlock);
  const Grid grid = exact_grid(divide_up(threads, block), static_cast<int>(block));
  DeviceMemory totals;
  if (chunks > 1) {
    totals = DeviceMemory(device, lines.count * chunks * sizeof(State));
    launch_grid(device, scan_chunks<Rule>, grid, rule, lines, walk, reverse, totals.as<State>(), true);
    launch_grid(device, scan_totals<Rule>, exact_grid(lines.count, kWarp), rule, totals.as<State>(), chunks);
  }
  launch_grid(device, scan_chunks<Rule>, grid, rule, lines, walk, reverse, totals.as<State>(), false);
}

template <class T>
void locate(ReduceOp fold, const View& values, const View& positions, const View& in, const LineSet& lines) {
  const FirstExtremes<T> job{{values, in, positions.as<int64_t>(), fold == ReduceOp::Max}, lines};
  fold_lines(in.device(), job, lines.count, lines.length, lines.stride());
}

}  // namespace

void scan(Scan scan, const View& out, const View& in, const View& factors, int64_t dim) {
  if (in.numel() == 0) return;
  const Device device = out.device();
  const LineSet lines(in, dim);
  const bool reverse = scan == Scan::ReverseSum, multiplies = scan == Scan::Product;
  if (in.dtype() == kLong) {
    if (scan == Scan::Sum && lines.count == 1)
      return sum_inclusively(device, out.as<int64_t>(), in.as<int64_t>(), lines.length);
    return scan_lines(device, SumOrProduct<int64_t>{out, in, multiplies}, lines, reverse);
  }
  if (scan == Scan::LogSumExp) return scan_lines(device, ExpSum{out, in}, lines);
  if (factors && !multiplies)
    return scan_lines(device, LinkedSum{out, in, factors, reverse ? lines.stride() : 0}, lines, reverse);
  scan_lines(device, SumOrProduct<double>{out, in, multiplies}, lines, reverse);
}
PULLBACK_CUDA_KERNEL(scan);

void locate_extremes(ReduceOp fold, const View& values, const View& positions, const View& in, int64_t dim,
                     bool running) {
  if (in.numel() == 0) return;
  const LineSet lines(in, dim);
  const bool real = isFloatingType(in.dtype()), largest = fold == ReduceOp::Max;
  if (running && real)
    return scan_lines(in.device(), Extremes<double>{values, in, positions.as<int64_t>(), largest}, lines);
  if (running) return scan_lines(in.device(), Extremes<int64_t>{values, in, positions.as<int64_t>(), largest}, lines);
  (in.dtype() == kFloat ? locate<float> : real ? locate<double> : locate<int64_t>)(fold, values, positions, in, lines);
}
PULLBACK_CUDA_KERNEL(locate_extremes);

}  // namespace pullback::kernels::gpu
