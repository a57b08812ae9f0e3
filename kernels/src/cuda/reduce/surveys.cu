// The kernels whose answer the host waits for. Each counts the elements of two kinds, and finds the first of each.

#include <cmath>

#include "cuda/common/elements.h"
#include "cuda/reduce/fold_lines.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/kernels/internal/non_finite.h"
#include "pullback/kernels/internal/random.h"

namespace pullback::kernels::gpu {
namespace {

using Order = StridedIterator::Order;

struct Tally {
  friend __device__ Tally operator+(Tally a, Tally b) { return {a.count + b.count, std::min(a.position, b.position)}; }

  int64_t count, position;
};

enum class Kind { Neither, First, Second };

/// `Test` reads an element as its `Number`, and says which kind that is.
template <class Test>
struct Survey {
  using Total = Two<Tally>;
  using Number = typename Test::Number;

  __device__ Total identity() const { return {{0, kHighest<int64_t>}, {0, kHighest<int64_t>}}; }
  __device__ int line(int64_t) const { return 0; }
  __device__ Number fetch(int, int64_t i) const { return in.load<Number>(layout.offsets(i)[0]); }
  __device__ Total absorb(Total total, int, Number number, int64_t i) const {
    const Kind kind = test(number);
    if (kind == Kind::First) total.first = total.first + Tally{1, i};
    if (kind == Kind::Second) total.second = total.second + Tally{1, i};
    return total;
  }
  __device__ Total merge(Total a, Total b) const { return a + b; }
  __device__ void finish(int64_t, Total total) const { *result = total; }

  Total* result;
  Test test;
  Elements in;
  Layout<1> layout;
};

template <class Test>
Two<Tally> survey(const View& view, Test test, Order order = Order::Memory) {
  if (view.numel() == 0) return {};
  const DeviceMemory result(view.device(), sizeof(Two<Tally>));
  fold_lines(view.device(), Survey<Test>{result.as<Two<Tally>>(), test, view, layout_of<1>({&view}, order)}, 1,
             view.numel());
  return download(view.device(), result.as<Two<Tally>>());
}

template <class T>
T element_at(const View& view, int64_t position) {
  return download(view.device(), &at<T>(view.data, layout_of<1>({&view}).offsets(position)[0]));
}

/// First those outside the range, then those inside.
template <class T>
struct OutOfRange {
  using Number = T;

  __device__ Kind operator()(T x) const {
    return ignores && x == ignored ? Kind::Neither : x >= lowest && x <= highest ? Kind::Second : Kind::First;
  }

  T lowest, highest;
  bool ignores = false;
  T ignored = 0;
};

template <class T>
struct NanOrInfinity {
  using Number = T;

  __device__ Kind operator()(T x) const {
    return std::isfinite(x) ? Kind::Neither : is_nan(x) ? Kind::First : Kind::Second;
  }
};

Census census_in(Order order, const View& view) {
  const auto [nans, infinities] = view.dtype() == kDouble ? survey(view, NanOrInfinity<double>(), order)
                                                          : survey(view, NanOrInfinity<float>(), order);
  return {{nans.count, nans.count ? nans.position : -1},
          {infinities.count, infinities.count ? infinities.position : -1}};
}

}  // namespace

bool all_finite(const View& view) {
  const Census census = census_in(Order::Memory, view);
  return census.nans.count + census.infinities.count == 0;
}
PULLBACK_CUDA_KERNEL(all_finite);

Census take_census(const View& view) { return census_in(Order::Logical, view); }
PULLBACK_CUDA_KERNEL(take_census);

std::optional<int64_t> index_outside(const View& index, int64_t lowest, int64_t highest) {
  if (index.numel() == 0) return std::nullopt;
  Dims sizes(index.sizes());
  for (int64_t dim = 0; dim < index.dim(); ++dim)
    if (index.stride(dim) == 0) sizes[dim] = 1;
  const View distinct = index.restrided(sizes, index.strides());
  const Tally outside = survey(distinct, OutOfRange<int64_t>{lowest, highest}).first;
  if (outside.count == 0) return std::nullopt;
  return element_at<int64_t>(distinct, outside.position);
}
PULLBACK_CUDA_KERNEL(index_outside);

std::optional<double> first_value_outside(const View& values, double lowest, double highest) {
  const bool narrow = values.dtype() == kFloat;
  const auto rounded = [=](double bound) { return narrow ? static_cast<float>(bound) : bound; };
  const Tally outside = survey(values, OutOfRange<double>{rounded(lowest), rounded(highest)}).first;
  if (outside.count == 0) return std::nullopt;
  return narrow ? element_at<float>(values, outside.position) : element_at<double>(values, outside.position);
}
PULLBACK_CUDA_KERNEL(first_value_outside);

int64_t count_true(const View& mask) { return survey(mask, OutOfRange<int64_t>{0, 0}).first.count; }
PULLBACK_CUDA_KERNEL(count_true);

int64_t count_labels(const View& labels, int64_t classes, std::optional<int64_t> ignored) {
  const auto [outside, inside] =
      survey(labels, OutOfRange<int64_t>{0, classes - 1, ignored.has_value(), ignored.value_or(0)});
  if (outside.count == 0) return inside.count;
  // The CPU's kernel words the error.
  int64_t label = element_at<int64_t>(labels, outside.position);
  return kernels::count_labels({&label, Geometry::packed({1}, kLong, kCPU)}, classes, ignored);
}
PULLBACK_CUDA_KERNEL(count_labels);

}  // namespace pullback::kernels::gpu
