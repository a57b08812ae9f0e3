#include "cpu/fft/plan.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <mutex>
#include <numbers>
#include <utility>

#include "pullback/core/internal/global_mutex.h"

namespace pullback::kernels::fourier {
namespace {

// A vector of lines this long still lies in the second-level cache.
constexpr int64_t kLongestWhole = 1024;
constexpr size_t kMaxKeptPlans = 64;
constexpr int64_t kMaxKeptPoints = 1 << 23;

// exp(-2 pi i k / n), measured from the nearest axis, so that it is exact there and accurate everywhere.
std::pair<double, double> root(int64_t k, int64_t n) {
  k %= n;
  const int64_t quarters = (8 * k + n) / (2 * n);
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  double real = std::cos(angle), imag = -std::sin(angle);
  for (int64_t turn = 0; turn < quarters; ++turn) real = std::exchange(imag, -real);
  return {real, imag};
}

template <class T>
void append_root(std::vector<T>& table, int64_t k, int64_t n) {
  const auto [real, imag] = root(k, n);
  table.push_back(static_cast<T>(real)), table.push_back(static_cast<T>(imag));
}

// They multiply to `length` only if it has no larger prime factor than the largest radix.
std::vector<int64_t> radices_of(int64_t length) {
  std::vector<int64_t> radices;
  for (; length % 8 == 0 && (length % 16 != 0 || length % 32 == 0); length /= 8) radices.push_back(8);
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kMaxRadix; ++radix)
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  return radices;
}

bool has_small_factors(int64_t length) {
  for (const int64_t radix : radices_of(length)) length /= radix;
  return length == 1;
}

// A power of two times a small odd number, whose matrix fills the lanes.
int64_t padded_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t length : {1, 3, 5, 9, 15}) {
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

// The divisor for which the fewest lanes go unused, and then the one nearest to the root.
int64_t matrix_height(int64_t length) {
  const auto rounded_up = [](int64_t count) { return (count + kMaxLanes - 1) / kMaxLanes * kMaxLanes; };
  int64_t best = 1, least_work = INT64_MAX;
  for (int64_t height = 1; height * height <= length; ++height) {
    if (length % height != 0) continue;
    const int64_t width = length / height, excess = std::max<int64_t>(width - kLongestWhole, 0);
    const int64_t work = rounded_up(width) * height + rounded_up(height) * width + excess * height;
    if (work <= least_work) best = height, least_work = work;
  }
  return best;
}

template <class T>
void plan_matrix(Plan<T>& plan) {
  const int64_t n = plan.length, height = matrix_height(n), width = n / height;
  plan.method = Plan<T>::Method::Matrix;
  plan.columns = Stages<T>(height), plan.rows = Stages<T>(width);
  plan.factors.resize(2 * n + kMaxLanes);
  for (int64_t i = 0; i < n; ++i) {
    const auto [real, imag] = root(i / width * (i % width), n);
    plan.factors[i] = static_cast<T>(real), plan.factors[n + i] = static_cast<T>(imag);
  }
}

template <class T>
void plan_convolution(Plan<T>& plan) {
  const int64_t n = plan.length, padded = padded_length(2 * n - 1);
  plan.method = Plan<T>::Method::Convolution;
  plan.inner = plan_for<T>(padded);
  std::vector<double> kernel(2 * padded), spectrum(2 * padded);
  for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
    append_root(plan.factors, square, 2 * n);
    const auto [real, imag] = root(square, 2 * n);
    for (const int64_t at : {k, (padded - k) % padded}) kernel[2 * at] = real, kernel[2 * at + 1] = -imag;
  }
  transform_line(*plan_for<double>(padded), spectrum.data(), kernel.data());
  for (const double part : spectrum) plan.filter.push_back(static_cast<T>(part / static_cast<double>(padded)));
}

template <class T>
std::shared_ptr<const Plan<T>> make_plan(int64_t length, bool halves) {
  auto plan = std::make_shared<Plan<T>>();
  plan->length = length;
  if (halves) {
    plan->method = Plan<T>::Method::Halves;
    plan->inner = plan_for<T>(length / 2);
    // Each is a quarter turn further than its frequency's root.
    for (int64_t k = 0; k < length / 2; ++k) append_root(plan->factors, 4 * k + length, 4 * length);
  } else if (!has_small_factors(length)) {
    plan_convolution(*plan);
  } else if (length > kLongestWhole) {
    plan_matrix(*plan);
  } else {
    plan->columns = Stages<T>(length);
  }
  return plan;
}

}  // namespace

template <class T>
Stages<T>::Stages(int64_t length) : length(length), places(length) {
  int64_t span = length, below = 1;
  for (const int64_t radix : radices_of(length)) {
    Stage stage{radix, span /= radix, {}, {}};
    for (int64_t j = 0; j < span; ++j)
      for (int64_t q = 1; q < radix; ++q) append_root(stage.twiddles, j * q, span * radix);
    for (int64_t q = 0; q < radix; ++q) append_root(stage.roots, q, radix);
    stages.push_back(std::move(stage));
    for (int64_t k = 0; k < length; ++k) places[k] += static_cast<int32_t>(k / below % radix * span);
    below *= radix;
  }
}

template <class T>
std::shared_ptr<const Plan<T>> plan_for(int64_t length, bool halves) {
  static std::mutex& mutex = new_global_mutex();
  static auto& kept = *new std::list<std::shared_ptr<const Plan<T>>>;
  std::unique_lock lock(mutex);
  const auto found = std::ranges::find_if(kept, [&](const auto& plan) {
    return plan->length == length && (plan->method == Plan<T>::Method::Halves) == halves;
  });
  if (found != kept.end()) return kept.splice(kept.begin(), kept, found), kept.front();
  lock.unlock();
  const std::shared_ptr<const Plan<T>> made = make_plan<T>(length, halves);
  lock.lock();
  kept.push_front(made);
  int64_t points = 0;
  size_t count = 0;
  kept.remove_if([&](const auto& plan) {
    return plan != made && (++count >= kMaxKeptPlans || (points += plan->length) > kMaxKeptPoints);
  });
  return made;
}

template std::shared_ptr<const Plan<float>> plan_for(int64_t, bool);
template std::shared_ptr<const Plan<double>> plan_for(int64_t, bool);

}  // namespace pullback::kernels::fourier
