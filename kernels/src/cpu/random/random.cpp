#include "pullback/kernels/internal/random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>
#include <numeric>
#include <span>

#include "cpu/random/philox.h"
#include "entries/define_kernel.h"
#include "functors/gamma.h"
#include "functors/poisson.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

using philox::kRandomGroup;

constexpr int64_t kBatch = 512;  // Elements whose words stay in the first-level cache.
constexpr int64_t kBatchesPerThread = 16;

// Given the words of `count` elements from the position `first` on.
using BatchBody = FunctionRef<void(const uint32_t* words, int64_t first, int64_t count)>;

// Element i owns `width` words of the stream, from word `i * width`. Words are made for whole groups of elements.
void visit_batches(PhiloxState philox_state, int64_t begin, int64_t end, int64_t width, BatchBody body) {
  alignas(64) uint32_t words[4 * kBatch];
  for (int64_t first = begin; first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    philox_blocks(philox_state, first * width / 4, round_up(count, kRandomGroup) * width / 4, words);
    body(words, first, count);
  }
}

void visit_batches_in_parallel(PhiloxState philox_state, int64_t numel, int64_t width, BatchBody body) {
  if (numel < 2 * kBatch * kBatchesPerThread) return visit_batches(philox_state, 0, numel, width, body);
  parallel_for(0, divide_up(numel, kBatch), kBatchesPerThread, [&](int64_t begin, int64_t end) {
    visit_batches(philox_state, begin * kBatch, std::min(end * kBatch, numel), width, body);
  });
}

// `transform` takes one word for each element, in whole groups.
void fill_floats(const View& out, PhiloxState philox_state,
                 FunctionRef<void(const uint32_t*, int64_t, float*)> transform) {
  visit_batches_in_parallel(philox_state, out.numel(), 1, [&](const uint32_t* words, int64_t first, int64_t count) {
    const int64_t whole = count / kRandomGroup * kRandomGroup;
    transform(words, whole, out.as<float>() + first);
    if (whole == count) return;
    float last[kRandomGroup];
    transform(words + whole, kRandomGroup, last);
    std::memcpy(out.as<float>() + first + whole, last, (count - whole) * sizeof(float));
  });
}

template <class T, int64_t kWidth = 2, class Transform>
void fill_each(const View& out, PhiloxState philox_state, Transform transform) {
  visit_batches_in_parallel(philox_state, out.numel(), kWidth,
                            [&](const uint32_t* words, int64_t first, int64_t count) {
                              const Transform local = transform;
                              T* values = out.as<T>() + first;
                              for (int64_t i = 0; i < count; ++i) values[i] = local(words + kWidth * i);
                            });
}

double open_unit(uint64_t bits) { return static_cast<double>(static_cast<int64_t>(bits >> 11 | 1)) * 0x1p-53; }

// Each of these takes two words.
uint64_t bits_of(const uint32_t* words) { return uint64_t{words[1]} << 32 | words[0]; }
double unit_of(const uint32_t* words) {
  return static_cast<double>(static_cast<int64_t>(bits_of(words) >> 11)) * 0x1p-53;
}
double open_unit_of(const uint32_t* words) { return open_unit(bits_of(words)); }
uint64_t below(uint64_t bound, const uint32_t* words) {
  return static_cast<unsigned __int128>(bits_of(words)) * bound >> 64;
}

void cpu_uniform(const View& out, PhiloxState philox_state, double low, double high, double highest) {
  if (out.dtype() == kDouble)
    return fill_each<double>(out, philox_state, [=](const uint32_t* words) {
      return std::min(low + (high - low) * unit_of(words), highest);
    });
  fill_floats(out, philox_state, [&](const uint32_t* words, int64_t count, float* values) {
    philox::to_uniform(words, count, values, low, high, highest);
  });
}

void cpu_normal(const View& out, PhiloxState philox_state, double mean, double deviation) {
  if (out.dtype() == kFloat)
    return fill_floats(out, philox_state, [&](const uint32_t* words, int64_t count, float* values) {
      philox::to_normal(words, count, values, mean, deviation);
    });
  visit_batches_in_parallel(philox_state, out.numel(), 2, [&](const uint32_t* words, int64_t first, int64_t count) {
    double* values = out.as<double>() + first;
    for (int64_t i = 0; i < count; i += 2) {
      const double radius = deviation * std::sqrt(-2 * std::log(open_unit_of(words + 2 * i)));
      const double angle = 2 * std::numbers::pi * unit_of(words + 2 * i + 2);
      const double cosine = std::cos(angle), sine = std::sin(angle);
      values[i] = mean + radius * cosine;
      if (i + 1 < count) values[i + 1] = mean + radius * sine;
    }
  });
}

void cpu_exponential(const View& out, PhiloxState philox_state, double rate) {
  if (out.dtype() == kDouble)
    return fill_each<double>(out, philox_state,
                             [=](const uint32_t* words) { return -std::log(open_unit_of(words)) / rate; });
  fill_floats(out, philox_state, [&](const uint32_t* words, int64_t count, float* values) {
    philox::to_exponential(words, count, values, 1 / rate);
  });
}

// Both dtypes hit at the same places, so a network drops the same elements in either.
void cpu_bernoulli(const View& out, PhiloxState philox_state, double p, double value) {
  const auto last_hit = last_hit_for(p);
  if (out.dtype() == kDouble)
    return fill_each<double, 1>(out, philox_state, [=](const uint32_t* word) {
      return value * (static_cast<int32_t>(*word >> 1) <= last_hit);
    });
  fill_floats(out, philox_state, [&](const uint32_t* words, int64_t count, float* values) {
    philox::to_bernoulli(words, count, values, last_hit, value);
  });
}

void cpu_cauchy(const View& out, PhiloxState philox_state, double median, double sigma) {
  fill_each<double>(out, philox_state, [=](const uint32_t* words) {
    return median + sigma * std::tan(std::numbers::pi * (open_unit_of(words) - 0.5));
  });
}

void cpu_geometric(const View& out, PhiloxState philox_state, double p) {
  fill_each<double>(out, philox_state, [log_of_miss = std::log1p(-p)](const uint32_t* words) {
    return std::floor(std::log(open_unit_of(words)) / log_of_miss) + 1;
  });
}

// The first result of `attempt`, which takes a block, that `fails` does not refuse.
double first_success(PhiloxState philox_state, uint64_t position, const uint32_t* block, auto attempt, auto fails) {
  double result = attempt(block);
  // Later attempts use blocks far beyond those that any tensor could reach.
  for (uint64_t round = 1; fails(result); ++round) {
    uint32_t spare[32];
    philox_blocks(philox_state, (round << 52) + 8 * position, 8, spare);
    for (int64_t i = 0; i < 8 && fails(result); ++i) result = attempt(spare + 4 * i);
  }
  return result;
}

double poisson_at(PhiloxState philox_state, uint64_t position, double rate, const uint32_t* block) {
  if (rate < kMinRateForRejection) return poisson_by_inversion(rate, unit_of(block));
  const auto attempt = [rate](const uint32_t* words) {
    return poisson_by_rejection(rate, open_unit_of(words), open_unit_of(words + 2));
  };
  return first_success(philox_state, position, block, attempt, [](double count) { return count < 0; });
}

void cpu_log_gamma(const View& out, PhiloxState philox_state, const View& shapes) {
  visit_batches_in_parallel(philox_state, out.numel(), 4, [&](const uint32_t* words, int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i, words += 4) {
      const auto attempt = [&](const uint32_t* block) {
        return special::log_gamma_draw(shapes.as<double>()[i], block);
      };
      out.as<double>()[i] =
          first_success(philox_state, i, words, attempt, [](double draw) { return std::isnan(draw); });
    }
  });
}

void cpu_poisson(const View& out, PhiloxState philox_state, const View& rates) {
  visit_batches_in_parallel(philox_state, out.numel(), 4, [&](const uint32_t* words, int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i, words += 4)
      out.as<double>()[i] = poisson_at(philox_state, i, rates.as<double>()[i], words);
  });
}

// Each draw has at least 32 bits more than the range, so no number is measurably likelier than another.
void cpu_integers(const View& out, PhiloxState philox_state, int64_t lowest, int64_t highest) {
  const uint64_t start = lowest, range = highest - start + 1;
  if (range == 0) return fill_each<uint64_t>(out, philox_state, bits_of);
  if (range <= uint64_t{1} << 32)
    return fill_each<uint64_t>(out, philox_state, [=](const uint32_t* words) { return start + below(range, words); });
  fill_each<uint64_t, 4>(out, philox_state, [=](const uint32_t* words) {
    const auto scaled = static_cast<unsigned __int128>(bits_of(words)) * range + below(range, words + 2);
    return start + static_cast<uint64_t>(scaled >> 64);
  });
}

// Fisher and Yates's shuffle, growing the permutation as it goes.
void cpu_permutation(const View& out, PhiloxState philox_state) {
  int64_t* order = out.as<int64_t>();
  visit_batches(philox_state, 0, out.numel(), 2, [&](const uint32_t* words, int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i, words += 2) {
      order[i] = i;
      std::swap(order[i], order[below(i + 1, words)]);
    }
  });
}

void cpu_categories(const View& out, PhiloxState philox_state, const View& weights) {
  const int64_t categories = weights.size(1), samples = out.size(1);
  fill_each<uint64_t>(out, philox_state, bits_of);
  visit_real(weights.dtype(), [&]<class T> {
    parallel_for(0, weights.size(0), kBatch * kBatchesPerThread / (categories + samples) + 1,
                 [&](int64_t begin, int64_t end) {
                   const Scratch<double> scratch(categories);
                   double* totals = scratch.data();
                   for (int64_t row = begin; row < end; ++row) {
                     const T* own = weights.as<T>() + row * categories;
                     std::inclusive_scan(own, own + categories, totals, std::plus<double>(), 0.0);
                     // The first total that reaches a positive target belongs to a positive weight.
                     for (uint64_t& slot : std::span(out.as<uint64_t>() + row * samples, samples)) {
                       const double target = std::max(open_unit(slot) * totals[categories - 1], 0x1p-1074);
                       slot = std::lower_bound(totals, totals + categories - 1, target) - totals;
                     }
                   }
                 });
  });
}

std::optional<double> cpu_first_value_outside(const View& values, double lowest, double highest) {
  return visit_real(values.dtype(), [&]<class T>() -> std::optional<double> {
    const auto is_outside = [low = static_cast<T>(lowest), high = static_cast<T>(highest)](T value) {
      return !((value >= low) & (value <= high));
    };
    const T *next = values.as<T>(), *end = next + values.numel();
    // A loop of a fixed length and without an exit is vectorised.
    for (constexpr int64_t kBlock = 64; end - next >= kBlock; next += kBlock) {
      int offenders = 0;
      for (int64_t i = 0; i < kBlock; ++i) offenders += is_outside(next[i]);
      if (offenders) break;
    }
    next = std::find_if(next, end, is_outside);
    return next == end ? std::nullopt : std::optional<double>(*next);
  });
}

}  // namespace

PULLBACK_KERNEL(draw_uniform, cpu_uniform);
PULLBACK_KERNEL(draw_normal, cpu_normal);
PULLBACK_KERNEL(draw_exponential, cpu_exponential);
PULLBACK_KERNEL(draw_bernoulli, cpu_bernoulli);
PULLBACK_KERNEL(draw_cauchy, cpu_cauchy);
PULLBACK_KERNEL(draw_geometric, cpu_geometric);
PULLBACK_KERNEL(draw_poisson, cpu_poisson);
PULLBACK_KERNEL(draw_log_gamma, cpu_log_gamma);
PULLBACK_KERNEL(draw_integers, cpu_integers);
PULLBACK_KERNEL(draw_permutation, cpu_permutation);
PULLBACK_KERNEL(draw_categories, cpu_categories);
PULLBACK_KERNEL(first_value_outside, cpu_first_value_outside);

}  // namespace pullback::kernels
