// The CPU's Philox stream and its distributions. The float32 and the integer draws have the CPU's bits; float64 ones
// may differ in the last place, where they call the device's logarithm or sine.

#include <cmath>
#include <numbers>

#include "cuda/common/bisect.h"
#include "cuda/common/cub_calls.h"
#include "cuda/common/elements.h"
#include "cuda/common/vectors.h"
#include "cuda/random/philox.h"
#include "functors/gamma.h"
#include "functors/poisson.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/random.h"
#include "pullback/kernels/internal/scan.h"

namespace pullback::kernels::gpu {
namespace {

// Each of these takes two words.
__device__ uint64_t bits_of(const uint32_t* words) { return uint64_t{words[1]} << 32 | words[0]; }
__device__ double unit_of(const uint32_t* words) { return static_cast<double>(bits_of(words) >> 11) * 0x1p-53; }
__device__ double open_unit_of(const uint32_t* words) {
  return static_cast<double>(bits_of(words) >> 11 | 1) * 0x1p-53;
}
__device__ uint64_t below(uint64_t bound, const uint32_t* words) { return __umul64hi(bits_of(words), bound); }

/// The coefficients start with the constant one.
template <class... Rest>
__device__ float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0)
    return first;
  else
    return polynomial(x, rest...) * x + first;
}

/// -log(u) for a uniform u strictly between zero and one.
__device__ float standard_exponential(uint32_t word) {
  const float u = std::min(static_cast<float>(word >> 1) * 0x1p-31f + 0x1p-32f, 1 - 0x1p-24f);
  // u = m 2^e with m within a factor of sqrt(2) of one, and log(m) = 2 atanh((m - 1) / (m + 1)).
  const int bits = __float_as_int(u), e = (bits - __float_as_int(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const float m = __int_as_float(bits - e * (1 << 23)), s = (1 - m) / (1 + m);
  return s * polynomial(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9) -
         static_cast<float>(e) * std::numbers::ln2_v<float>;
}

/// A `Law` turns the `kWords` words that the element at a position owns into its `Value`.
template <class Law>
__global__ void __launch_bounds__(kBlock)
    draw_each(typename Law::Value* out, int64_t count, PhiloxState philox_state, Law law) {
  constexpr int kInBlock = 4 / Law::kWords;
  for_each_index(divide_up(count, kInBlock), [&](int64_t block) {
    const PhiloxBlock words = philox(philox_state, block);
    const int64_t first = block * kInBlock;
    Vector<typename Law::Value, kInBlock> values;
#pragma unroll
    for (int k = 0; k < kInBlock; ++k) values[k] = law(&words[k * Law::kWords], std::min(first + k, count - 1));
    store_within(values, out + first, count - first);
  });
}

template <class Law>
void draw(const View& out, PhiloxState philox_state, const Law& law) {
  launch_grid(out.device(), draw_each<Law>, grid_for(out.device(), divide_up(out.numel(), 4 / Law::kWords)),
              out.as<typename Law::Value>(), out.numel(), philox_state, law);
}

template <class T, int kCount = sizeof(T) / 4>
struct Drawing {
  using Value = T;
  static constexpr int kWords = kCount;
};

template <class T>
struct Uniform : Drawing<T> {
  __device__ T operator()(const uint32_t* words, int64_t) const {
    if constexpr (std::is_same_v<T, float>)
      return std::min(static_cast<float>(*words >> 8) * 0x1p-24f * (high - low) + low, highest);
    else
      return std::min(low + (high - low) * unit_of(words), highest);
  }

  T low, high, highest;
};

struct FloatExponential : Drawing<float> {
  __device__ float operator()(const uint32_t* word, int64_t) const { return standard_exponential(*word) * mean; }

  float mean;
};

struct DoubleExponential : Drawing<double> {
  __device__ double operator()(const uint32_t* words, int64_t) const { return -std::log(open_unit_of(words)) / rate; }

  double rate;
};

template <class T>
struct Bernoulli : Drawing<T, 1> {
  __device__ T operator()(const uint32_t* word, int64_t) const {
    return static_cast<int32_t>(*word >> 1) <= last_hit ? value : 0;
  }

  int32_t last_hit;
  T value;
};

struct Cauchy : Drawing<double> {
  __device__ double operator()(const uint32_t* words, int64_t) const {
    return median + sigma * std::tan(std::numbers::pi * (open_unit_of(words) - 0.5));
  }

  double median, sigma;
};

struct Geometric : Drawing<double> {
  __device__ double operator()(const uint32_t* words, int64_t) const {
    return std::floor(std::log(open_unit_of(words)) / log_of_miss) + 1;
  }

  double log_of_miss;
};

/// The first result of `attempt`, which takes a block, that `fails` does not refuse.
template <class Attempt, class Fails>
__device__ double first_success(PhiloxState philox_state, int64_t position, const uint32_t* words, Attempt attempt,
                                Fails fails) {
  PhiloxBlock block{words[0], words[1], words[2], words[3]};
  // Later attempts use blocks far beyond those that any tensor could reach, eight to a round.
  for (uint64_t next = 8;; ++next) {
    if (const double result = attempt(&block[0]); !fails(result)) return result;
    block = philox(philox_state, (next / 8 << 52) + 8 * position + next % 8);
  }
}

struct LogGamma : Drawing<double, 4> {
  __device__ double operator()(const uint32_t* words, int64_t position) const {
    const auto attempt = [shape = shapes[position]](const uint32_t* block) {
      return special::log_gamma_draw(shape, block);
    };
    return first_success(philox_state, position, words, attempt, [](double draw) { return std::isnan(draw); });
  }

  PhiloxState philox_state;
  const double* shapes;
};

struct Poisson : Drawing<double, 4> {
  __device__ double operator()(const uint32_t* words, int64_t position) const {
    const double rate = rates[position];
    if (rate < kMinRateForRejection) return poisson_by_inversion(rate, unit_of(words));
    const auto attempt = [rate](const uint32_t* block) {
      return poisson_by_rejection(rate, open_unit_of(block), open_unit_of(block + 2));
    };
    return first_success(philox_state, position, words, attempt, [](double count) { return count < 0; });
  }

  PhiloxState philox_state;
  const double* rates;
};

/// A range of zero is all of int64.
template <int kCount>
struct Integers : Drawing<uint64_t, kCount> {
  __device__ uint64_t operator()(const uint32_t* words, int64_t) const {
    if constexpr (kCount == 2)
      return range == 0 ? bits_of(words) : start + below(range, words);
    else
      return start + static_cast<uint64_t>((__uint128_t{bits_of(words)} * range + below(range, words + 2)) >> 64);
  }

  uint64_t start, range;
};

struct Categories : Drawing<int64_t> {
  __device__ int64_t operator()(const uint32_t* words, int64_t position) const {
    const int64_t first = samples.quotient(position) * count;
    const double target = std::max(open_unit_of(words) * totals[first + count - 1], 0x1p-1074);
    int64_t chosen = bisect(count - 1, [&](int64_t i) { return totals[first + i] < target; });
    // Totals that were summed in parallel can rise by a rounding error at a weight of zero.
    while (chosen > 0 && weights.get<double>(first + chosen) == 0) --chosen;
    return chosen;
  }

  Elements weights;
  const double* totals;
  int64_t count;
  Divisor samples;
};

/// Box and Muller on groups of 32 words, whose first half gives the radii and whose second half the angles.
__global__ void __launch_bounds__(kBlock)
    draw_float_normals(float* out, int64_t count, PhiloxState philox_state, float mean, float deviation) {
  for_each_index(divide_up(count, 32) * 4, [&](int64_t i) {
    const int64_t block = i / 4 * 8 + i % 4, first = 4 * block;
    const PhiloxBlock radii = philox(philox_state, block), angles = philox(philox_state, block + 4);
    Vector<float> early, late;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const float energy = standard_exponential(radii[k]), length = std::sqrt(energy + energy) * deviation;
      // The upper bits give an angle within 45 degrees of zero, and the two lowest carry it to any quadrant.
      const float radius = angles[k] & 1 ? -length : length;
      const float x =
          static_cast<float>(static_cast<int32_t>(angles[k]) >> 7 | 1) * (0x1p-26f * std::numbers::pi_v<float>);
      const float sine = x * polynomial(x * x, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880);
      const float cosine = polynomial(x * x, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320);
      early[k] = radius * (angles[k] & 2 ? sine : cosine) + mean;
      late[k] = radius * (angles[k] & 2 ? cosine : sine) + mean;
    }
    store_within(early, out + first, count - first);
    store_within(late, out + first + 16, count - first - 16);
  });
}

__global__ void __launch_bounds__(kBlock)
    draw_double_normals(double* out, int64_t count, PhiloxState philox_state, double mean, double deviation) {
  for_each_index(divide_up(count, 2), [&](int64_t block) {
    const PhiloxBlock words = philox(philox_state, block);
    const double radius = deviation * std::sqrt(-2 * std::log(open_unit_of(&words[0])));
    double sine, cosine;
    sincos(2 * std::numbers::pi * unit_of(&words[2]), &sine, &cosine);
    store_within(Vector<double>{mean + radius * cosine, mean + radius * sine}, out + 2 * block, count - 2 * block);
  });
}

/// Step `i` of Fisher and Yates's shuffle puts `i` at this position, and moves what was there to position `i`.
__device__ uint64_t partner_of(PhiloxState philox_state, int64_t i) {
  const PhiloxBlock words = philox(philox_state, i / 2);
  return i % 2 ? below(i + 1, &words[2]) : below(i + 1, &words[0]);
}

__global__ void __launch_bounds__(kBlock) key_steps(Keyed steps, PhiloxState philox_state) {
  for_each_index(steps.count, [&](int64_t i) { steps.keys[i] = partner_of(philox_state, i), steps.owners[i] = i; });
}

/// Finds the CPU's permutation without its serial loop. A position holds the last step that chose it. If none did, it
/// holds what its own step moved there, which is found in the same way among the earlier steps.
__global__ void __launch_bounds__(kBlock) trace_shuffle(int64_t* out, Keyed steps, PhiloxState philox_state) {
  for_each_index(steps.count, [&](int64_t position) {
    uint64_t place = position;
    for (int64_t time = steps.count;; time = static_cast<int64_t>(place), place = partner_of(philox_state, time)) {
      const int64_t after = bisect(steps.count, [&](int64_t i) {
        return steps.keys[i] < place || (steps.keys[i] == place && steps.owners[i] < time);
      });
      if (after == 0 || steps.keys[after - 1] != place) continue;
      out[position] = steps.owners[after - 1];
      return;
    }
  });
}

}  // namespace

void draw_uniform(const View& out, PhiloxState philox_state, double low, double high, double highest) {
  if (out.dtype() == kDouble) return draw(out, philox_state, Uniform<double>{{}, low, high, highest});
  draw(out, philox_state,
       Uniform<float>{{}, static_cast<float>(low), static_cast<float>(high), static_cast<float>(highest)});
}
PULLBACK_CUDA_KERNEL(draw_uniform);

void draw_normal(const View& out, PhiloxState philox_state, double mean, double deviation) {
  const Device device = out.device();
  if (out.dtype() == kDouble)
    return launch_grid(device, draw_double_normals, grid_for(device, divide_up(out.numel(), 2)), out.as<double>(),
                       out.numel(), philox_state, mean, deviation);
  launch_grid(device, draw_float_normals, grid_for(device, divide_up(out.numel(), 32) * 4), out.as<float>(),
              out.numel(), philox_state, static_cast<float>(mean), static_cast<float>(deviation));
}
PULLBACK_CUDA_KERNEL(draw_normal);

void draw_exponential(const View& out, PhiloxState philox_state, double rate) {
  if (out.dtype() == kDouble) return draw(out, philox_state, DoubleExponential{{}, rate});
  draw(out, philox_state, FloatExponential{{}, static_cast<float>(1 / rate)});
}
PULLBACK_CUDA_KERNEL(draw_exponential);

void draw_bernoulli(const View& out, PhiloxState philox_state, double p, double value) {
  const auto last_hit = last_hit_for(p);
  if (out.dtype() == kDouble) return draw(out, philox_state, Bernoulli<double>{{}, last_hit, value});
  draw(out, philox_state, Bernoulli<float>{{}, last_hit, static_cast<float>(value)});
}
PULLBACK_CUDA_KERNEL(draw_bernoulli);

void draw_cauchy(const View& out, PhiloxState philox_state, double median, double sigma) {
  draw(out, philox_state, Cauchy{{}, median, sigma});
}
PULLBACK_CUDA_KERNEL(draw_cauchy);

void draw_geometric(const View& out, PhiloxState philox_state, double p) {
  draw(out, philox_state, Geometric{{}, std::log1p(-p)});
}
PULLBACK_CUDA_KERNEL(draw_geometric);

void draw_poisson(const View& out, PhiloxState philox_state, const View& rates) {
  draw(out, philox_state, Poisson{{}, philox_state, rates.as<double>()});
}
PULLBACK_CUDA_KERNEL(draw_poisson);

void draw_log_gamma(const View& out, PhiloxState philox_state, const View& shapes) {
  draw(out, philox_state, LogGamma{{}, philox_state, shapes.as<double>()});
}
PULLBACK_CUDA_KERNEL(draw_log_gamma);

void draw_integers(const View& out, PhiloxState philox_state, int64_t lowest, int64_t highest) {
  const uint64_t start = lowest, range = highest - start + 1;
  if (range <= uint64_t{1} << 32) return draw(out, philox_state, Integers<2>{{}, start, range});
  draw(out, philox_state, Integers<4>{{}, start, range});
}
PULLBACK_CUDA_KERNEL(draw_integers);

void draw_permutation(const View& out, PhiloxState philox_state) {
  if (out.numel() == 0) return;
  const Device device = out.device();
  const Grid grid = grid_for(device, out.numel());
  KeySorter steps(device, out.numel());
  launch_grid(device, key_steps, grid, steps.items(), philox_state);
  steps.sort(bits_for(out.numel()));
  launch_grid(device, trace_shuffle, grid, out.as<int64_t>(), steps.items(), philox_state);
}
PULLBACK_CUDA_KERNEL(draw_permutation);

void draw_categories(const View& out, PhiloxState philox_state, const View& weights) {
  if (out.numel() == 0) return;
  const Temporary totals(weights.sizes(), kDouble, out.device());
  kernels::copy(totals, weights);
  kernels::scan(Scan::Sum, totals, totals, View(), 1);
  draw(out, philox_state, Categories{{}, weights, totals.as<double>(), weights.size(1), out.size(1)});
}
PULLBACK_CUDA_KERNEL(draw_categories);

}  // namespace pullback::kernels::gpu
