#include "pullback/kernels/internal/sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "cpu/index/runs.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"
#include "pullback/kernels/internal/strided_iterator.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kGrain = 1 << 12;

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

// An unsigned number with the value's place in the order. Every NaN has the largest.
template <class T>
KeyOf<T> key_of(T value) {
  using Key = KeyOf<T>;
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(value) ^ Key { 1 } << kSignBit;
  } else {
    const auto bits = std::bit_cast<Key>(value + T{0});  // The sum of -0 and 0 is 0.
    return std::isnan(value) ? ~Key{0} : bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
  }
}

// An item is a key in its upper half and a position in its lower half, so items all differ and sort as plain integers.
template <class Item>
constexpr int kKeyShift = 4 * sizeof(Item);

template <class Item>
int64_t position_in(Item item) {
  return static_cast<int64_t>(item & ((Item{1} << kKeyShift<Item>)-1));
}

// Sorts items that are in the order of their positions, and returns where the result is.
template <class Item>
Item* sort_items(Item* items, Item* spare, int64_t count) {
  constexpr int kDigits = kKeyShift<Item> / 8, kShortest = 12 * kDigits;
  if (count < kShortest) return std::sort(items, items + count), items;
  const auto digit_of = [](Item item, int digit) {
    return static_cast<uint8_t>(static_cast<uint64_t>(item >> kKeyShift<Item>) >> 8 * digit);
  };
  int64_t starts[kDigits][256] = {};
  for (int64_t i = 0; i < count; ++i)
#pragma GCC unroll 8
    for (int digit = 0; digit < kDigits; ++digit) ++starts[digit][digit_of(items[i], digit)];
  for (int digit = 0; digit < kDigits; ++digit) {
    if (starts[digit][digit_of(items[0], digit)] == count) continue;
    int64_t total = 0;
    for (int64_t& start : starts[digit]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[starts[digit][digit_of(items[i], digit)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

// Returns the items of rank `first` to `first + wanted`, in order.
template <class Item>
const Item* select_items(Item* items, Item* spare, int64_t count, int64_t first, int64_t wanted) {
  if (first == 0 && wanted <= count / 32) return std::partial_sort(items, items + wanted, items + count), items;
  if (wanted > 1) return sort_items(items, spare, count) + first;
  // Each round keeps the items that agree with the wanted one in the highest byte that the items still differ in.
  while (count > 32) {
    Item differences = 0;
    for (int64_t i = 1; i < count; ++i) differences |= items[i] ^ items[0];
    int shift = 0;
    while (differences >> shift > 0xff) ++shift;
    int64_t sizes[256] = {}, kept = 0;
    for (int64_t i = 0; i < count; ++i) ++sizes[static_cast<uint8_t>(items[i] >> shift)];
    uint8_t byte = 0;
    while (first >= sizes[byte]) first -= sizes[byte++];
    for (int64_t i = 0; i < count; ++i) {
      items[kept] = items[i];
      kept += static_cast<uint8_t>(items[i] >> shift) == byte;
    }
    count = kept;
  }
  std::sort(items, items + count);
  return items + first;
}

template <class Item>
const Item* mode_of(const Item* sorted, int64_t count) {
  const Item* best = sorted;
  for (int64_t i = 1, length = 1, longest = 1; i < count; ++i) {
    length = sorted[i] >> kKeyShift<Item> == sorted[i - 1] >> kKeyShift<Item> ? length + 1 : 1;
    if (length > longest) longest = length, best = sorted + i;
  }
  return best;
}

// Returns how many values are NaN.
template <class T, class Item>
int64_t make_items(const char* row, int64_t stride, int64_t count, bool descending, Item* items) {
  const KeyOf<T> flip = descending ? ~KeyOf<T>{0} : 0;
  int64_t nans = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T value = reinterpret_cast<const T*>(row)[i * stride];
    if constexpr (std::is_floating_point_v<T>) nans += std::isnan(value);
    items[i] = static_cast<Item>(key_of(value) ^ flip) << kKeyShift<Item> | static_cast<uint64_t>(i);
  }
  return nans;
}

template <class Item>
void rank_rows(const View& out, const View& in, int64_t dim, Ranks ranks) {
  const auto make =
      visit_among<float, double, int32_t, int64_t>(in.dtype(), []<class T> { return &make_items<T, Item>; });
  const int64_t count = in.size(dim), wanted = out.size(dim), out_stride = out.stride(dim);
  const View to = row_starts(out, dim), from = row_starts(in, dim);
  StridedIterator({&to, &from}).parallel_for_each(kGrain / count + 1, [&](const StridedIterator::Run& run) {
    const Scratch<Item> memory(2 * count);
    Item *items = memory.data(), *spare = items + count;
    for (int64_t row = 0; row < run.count; ++row) {
      const int64_t nans = make(&run.at<char>(1, row), in.stride(dim), count, ranks.descending, items);
      const int64_t numbers = count - nans;
      const int64_t first = ranks.kind == Ranks::Kind::From                 ? ranks.first
                            : ranks.kind == Ranks::Kind::Median && nans > 0 ? numbers
                                                                            : (numbers - 1) / 2;
      const Item* chosen = ranks.kind == Ranks::Kind::Mode ? mode_of(sort_items(items, spare, count), count)
                                                           : select_items(items, spare, count, first, wanted);
      int64_t* positions = &run.at<int64_t>(0, row);
      for (int64_t i = 0, end = wanted, step = out_stride; i < end; ++i) positions[i * step] = position_in(chosen[i]);
    }
  });
}

void cpu_rank_positions(const View& out, const View& in, int64_t dim, Ranks ranks) {
  if (out.numel() == 0) return;
  if (elementSize(in.dtype()) == 4 && in.size(dim) <= std::numeric_limits<uint32_t>::max())
    return rank_rows<uint64_t>(out, in, dim, ranks);
  rank_rows<unsigned __int128>(out, in, dim, ranks);
}

constexpr int64_t kSearchesTogether = 32;

// The searches advance together, without branches, so that their loads overlap.
template <class T>
void search_together(const T* sorted, int64_t length, const T* values, int64_t count, bool after_equals, int64_t* out) {
  KeyOf<T> keys[kSearchesTogether];
  int64_t starts[kSearchesTogether] = {};
  std::transform(values, values + count, keys, key_of<T>);
  while (length > 0) {
    const int64_t half = (length + 1) / 2;
    for (int64_t i = 0; i < count; ++i) {
      const KeyOf<T> element = key_of(sorted[starts[i] + half - 1]);
      starts[i] += half & -int64_t{after_equals ? element <= keys[i] : element < keys[i]};
    }
    length -= half;
  }
  std::copy_n(starts, count, out);
}

void cpu_search_sorted(const View& out, const View& sorted, const View& values, bool after_equals) {
  const int64_t length = sorted.size(1), per_row = values.size(1);
  visit_among<float, double, int32_t, int64_t>(sorted.dtype(), [&]<class T> {
    parallel_for(0, out.numel(), kGrain, [&](int64_t begin, int64_t end) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min({kSearchesTogether, end - begin, per_row - begin % per_row});
        search_together(sorted.as<T>() + begin / per_row * length, length, values.as<T>() + begin, count, after_equals,
                        out.as<int64_t>() + begin);
      }
    });
  });
}

void cpu_count_in_bins(const View& counts, const View& values, double low, double high) {
  visit_real(values.dtype(), [&]<class T> {
    const int64_t bins = counts.numel();
    const auto from = static_cast<T>(low), to = static_cast<T>(high);
    const auto scale = static_cast<T>(bins), width = to - from;
    int64_t* totals = counts.as<int64_t>();
    for (const T *value = values.as<T>(), *end = value + values.numel(); value < end; ++value) {
      if (!(*value >= from && *value <= to)) continue;
      const T place = (*value - from) * scale / width;
      ++totals[place < scale ? std::min(static_cast<int64_t>(place), bins - 1) : bins - 1];
    }
  });
}

}  // namespace

PULLBACK_KERNEL(rank_positions, cpu_rank_positions);
PULLBACK_KERNEL(search_sorted, cpu_search_sorted);
PULLBACK_KERNEL(count_in_bins, cpu_count_in_bins);

}  // namespace pullback::kernels
