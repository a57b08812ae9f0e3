// All rows are sorted together by CUB's radix sort, with the row's number above the value in each key.

#include <cmath>

#include "cuda/common/bisect.h"
#include "cuda/common/cub_calls.h"
#include "cuda/common/elements.h"
#include "cuda/reduce/fold_lines.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/sorting.h"

namespace pullback::kernels::gpu {
namespace {

template <class Key, class T>
__device__ Key key_of_real(T value) {
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  const auto bits = std::bit_cast<Key>(value == 0 ? T{0} : value);
  return is_nan(value) ? ~Key{0} : bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
}

/// An unsigned number of the element's width with its place in the order. Every NaN has the largest.
__device__ uint64_t key_at(const Elements& values, int64_t offset) {
  if (values.dtype == kFloat) return key_of_real<uint32_t>(at<float>(values.data, offset));
  if (values.dtype == kDouble) return key_of_real<uint64_t>(at<double>(values.data, offset));
  if (values.dtype == kInt) return at<uint32_t>(values.data, offset) ^ uint32_t { 1 } << 31;
  return at<uint64_t>(values.data, offset) ^ uint64_t { 1 } << 63;
}

struct SortedRows {
  SortedRows(const View& positions, const View& values, int64_t dim)
      : in(values),
        out(positions.data),
        length(values.size(dim)),
        wanted(positions.size(dim)),
        in_stride(values.stride(dim) * in.width),
        out_stride(positions.stride(dim) * width_of(positions)) {
    for (int64_t back = 1; back <= values.dim(); ++back)
      if (values.dim() - back != dim)
        starts.add(values.size(values.dim() - back), {stride_from_end(values, back), stride_from_end(positions, back)});
  }

  __device__ uint64_t key(int64_t row, int64_t i) const { return key_at(in, starts.offsets(row)[0] + i * in_stride); }
  __device__ uint64_t all_ones() const { return ~uint64_t{0} >> (64 - 8 * in.width); }

  // These are for after the sort.
  __device__ int64_t position_of(int64_t row, int64_t rank) const {
    return sorted[row * length.value() + rank] - row * length.value();
  }
  __device__ uint64_t ranked_key(int64_t row, int64_t rank) const { return key(row, position_of(row, rank)); }
  __device__ void write(int64_t row, int64_t slot, int64_t rank) const {
    at<int64_t>(out, starts.offsets(row)[1] + slot * out_stride) = position_of(row, rank);
  }

  Elements in;
  void* out;
  Divisor length, wanted;
  int64_t in_stride, out_stride;
  Layout<2> starts;
  const int64_t* sorted = nullptr;
};

/// A 64-bit value leaves no room for its row.
__global__ void __launch_bounds__(kBlock)
    key_values(Keyed items, const __grid_constant__ SortedRows rows, bool descending) {
  for_each_index(items.count, [&](int64_t i) {
    int64_t row = i;
    const int64_t position = rows.length.take(row);
    const uint64_t key = rows.key(row, position) ^ (descending ? rows.all_ones() : 0);
    items.keys[i] = rows.in.width == 4 ? static_cast<uint64_t>(row) << 32 | key : key;
    items.owners[i] = i;
  });
}

__global__ void __launch_bounds__(kBlock) key_rows(Keyed items, Divisor length) {
  for_each_index(items.count, [&](int64_t i) { items.keys[i] = length.quotient(items.owners[i]); });
}

__global__ void __launch_bounds__(kBlock) pick_ranks(const __grid_constant__ SortedRows rows, Ranks ranks) {
  const int64_t length = rows.length.value();
  for_each_index(rows.starts.count * rows.wanted.value(), [&](int64_t row) {
    const int64_t slot = rows.wanted.take(row);
    if (ranks.kind == Ranks::Kind::From) return rows.write(row, slot, ranks.first + slot);
    const auto is_number = [&](int64_t rank) { return rows.ranked_key(row, rank) != rows.all_ones(); };
    const int64_t numbers = isFloatingType(rows.in.dtype) ? bisect(length, is_number) : length;
    rows.write(row, slot, ranks.kind == Ranks::Kind::Median && numbers < length ? numbers : (numbers - 1) / 2);
  });
}

/// Finds the first rank that has the most equal values before it.
struct Modes {
  struct Total {
    int64_t equals, rank;
  };

  __device__ Total identity() const { return {-1, 0}; }
  __device__ int64_t line(int64_t row) const { return row; }
  __device__ uint64_t fetch(int64_t row, int64_t rank) const { return rows.ranked_key(row, rank); }
  __device__ Total absorb(Total best, int64_t row, uint64_t key, int64_t rank) const {
    if (rank + 1 < rows.length.value() && fetch(row, rank + 1) == key) return best;
    return merge(best, {rank - bisect(rank, [&](int64_t i) { return fetch(row, i) != key; }), rank});
  }
  __device__ Total merge(Total a, Total b) const {
    return a.equals > b.equals || (a.equals == b.equals && a.rank < b.rank) ? a : b;
  }
  __device__ void finish(int64_t row, Total best) const { rows.write(row, 0, best.rank); }

  SortedRows rows;
};

__global__ void __launch_bounds__(kBlock) search_rows(int64_t* out, int64_t count, Elements sorted, int64_t length,
                                                      Elements values, Divisor per_row, bool after_equals) {
  for_each_index(count, [&](int64_t i) {
    const uint64_t key = key_at(values, i * values.width);
    const int64_t first = per_row.quotient(i) * length;
    out[i] = bisect(length, [&](int64_t j) {
      const uint64_t element = key_at(sorted, (first + j) * sorted.width);
      return after_equals ? element <= key : element < key;
    });
  });
}

/// A block counts in shared memory first, if the bins fit there.
template <class T>
__global__ void __launch_bounds__(kBlock)
    count_values(unsigned long long* counts, int64_t bins, const T* values, int64_t count, T low, T high) {
  constexpr int kSharedBins = 4096;
  __shared__ unsigned own[kSharedBins];
  const int shared = bins <= kSharedBins ? static_cast<int>(bins) : 0;
  for (int bin = threadIdx.x; bin < shared; bin += kBlock) own[bin] = 0;
  __syncthreads();
  const auto scale = static_cast<T>(bins);
  for_each_index(count, [&](int64_t i) {
    if (!(values[i] >= low && values[i] <= high)) return;
    const T place = (values[i] - low) * scale / (high - low);
    const int64_t bin = place < scale ? std::min(static_cast<int64_t>(place), bins - 1) : bins - 1;
    if (shared)
      atomicAdd(&own[bin], 1u);
    else
      atomicAdd(&counts[bin], 1ull);
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < shared; bin += kBlock)
    if (own[bin]) atomicAdd(&counts[bin], static_cast<unsigned long long>(own[bin]));
}

}  // namespace

void rank_positions(const View& out, const View& in, int64_t dim, Ranks ranks) {
  if (out.numel() == 0) return;
  const Device device = out.device();
  SortedRows rows(out, in, dim);
  const int row_bits = bits_for(rows.starts.count);
  const Grid each_value = grid_for(device, in.numel());
  KeySorter sorter(device, in.numel());
  launch_grid(device, key_values, each_value, sorter.items(), rows, ranks.descending);
  sorter.sort(rows.in.width == 4 ? 32 + row_bits : 64);
  if (rows.in.width == 8 && row_bits > 0) {
    launch_grid(device, key_rows, each_value, sorter.items(), rows.length);
    sorter.sort(row_bits);
  }
  rows.sorted = sorter.items().owners;
  if (ranks.kind == Ranks::Kind::Mode) return fold_lines(device, Modes{rows}, rows.starts.count, in.size(dim));
  launch_grid(device, pick_ranks, grid_for(device, out.numel()), rows, ranks);
}
PULLBACK_CUDA_KERNEL(rank_positions);

void search_sorted(const View& out, const View& sorted, const View& values, bool after_equals) {
  launch_grid(out.device(), search_rows, grid_for(out.device(), out.numel()), out.as<int64_t>(), out.numel(),
              Elements(sorted), sorted.size(1), Elements(values), Divisor(values.size(1)), after_equals);
}
PULLBACK_CUDA_KERNEL(search_sorted);

void count_in_bins(const View& counts, const View& values, double low, double high) {
  constexpr int64_t kValuesEach = 32;
  const Device device = counts.device();
  visit_real(values.dtype(), [&]<class T> {
    launch_grid(device, count_values<T>, grid_for(device, divide_up(values.numel(), kValuesEach)),
                counts.as<unsigned long long>(), counts.numel(), values.as<T>(), values.numel(), static_cast<T>(low),
                static_cast<T>(high));
  });
}
PULLBACK_CUDA_KERNEL(count_in_bins);

}  // namespace pullback::kernels::gpu
