// Entries that may collide are sorted by their target, and one thread combines each target's in order. Floating atomics
// would be quicker, but they give other bits on each run and flush denormals to zero.

#include "cuda/index/scatter.h"

#include <type_traits>

#include "cuda/common/cub_calls.h"
#include "cuda/common/teams.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels::gpu {
namespace {

/// A key is an element's offset in `to`, or this, which is last in however few bits are sorted.
constexpr uint64_t kDropped = ~uint64_t{0};
/// A long run of one key is first combined in pieces of this many entries, so that no thread walks all of it.
constexpr int64_t kPiece = 64;

__device__ uint64_t key_of(const Scattering& job, int64_t entry, int width_bits) {
  const auto offsets = job.entries.offsets(entry);
  const int64_t index = job.index ? at<int64_t>(job.index, offsets[2]) : 0;
  return index < 0 || job.halted ? kDropped : (offsets[0] >> width_bits) + index * job.step;
}

template <class T>
constexpr int kWidthBits = std::countr_zero(sizeof(T));

/// One column of the values and of their targets.
template <class T>
class Column {
 public:
  __device__ Column(const Scattering& job, int64_t column) : job_(job), offsets_(job.columns.offsets(column)) {}

  __device__ T& target(uint64_t key) const { return (&at<T>(job_.to, offsets_[0]))[key]; }
  __device__ T value(int64_t entry) const {
    const int64_t source = job_.sources ? job_.sources[entry] * job_.source_bytes : 0;
    const T value = at<T>(job_.values, offsets_[1] + job_.entries.offsets(entry)[1] + source);
    if constexpr (std::is_floating_point_v<T>)
      if (job_.scales) return static_cast<const T*>(job_.scales)[entry] * value;
    return value;
  }

  __device__ T combined(T old, T value) const {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    if (job_.combine == Combine::Assign) return value;
    if (job_.combine == Combine::Add) return static_cast<T>(static_cast<Wrapping>(old) + static_cast<Wrapping>(value));
    if (job_.combine == Combine::Multiply)
      return static_cast<T>(static_cast<Wrapping>(old) * static_cast<Wrapping>(value));
    return (job_.combine == Combine::Max ? old >= value : old <= value) || is_nan(old) ? old : value;
  }

 private:
  const Scattering& job_;
  Layout<2>::Offsets offsets_;
};

/// A thread for each of `rows` times the columns. Neighbours take columns if those are adjacent in memory, else rows.
struct Crossing {
  Crossing(const Scattering& job, int64_t rows, int64_t width)
      : count(rows * job.columns.count),
        along_rows(job.columns.strides[0][0] == width),
        inner(along_rows ? job.columns.count : rows) {}

  /// Calls `body(row, column)`.
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
    for_each_index(count, [&](int64_t outer) {
      const int64_t near = inner.take(outer);
      body(along_rows ? outer : near, along_rows ? near : outer);
    });
  }

  int64_t count;
  bool along_rows;
  Divisor inner;
};

template <class T>
__global__ void __launch_bounds__(kBlock) scatter_unordered(const __grid_constant__ Scattering job, Crossing crossing) {
  crossing.for_each([&](int64_t entry, int64_t number) {
    const uint64_t key = key_of(job, entry, kWidthBits<T>);
    if (key == kDropped) return;
    const Column<T> column(job, number);
    T& target = column.target(key);
    const T value = column.value(entry);
    if (job.combine == Combine::Assign)
      target = value;
    else if (std::is_same_v<T, int64_t> && job.combine == Combine::Add)
      atomicAdd(reinterpret_cast<unsigned long long*>(&target), static_cast<unsigned long long>(value));
    else
      target = column.combined(target, value);
  });
}

__global__ void __launch_bounds__(kBlock)
    key_entries(Keyed items, const __grid_constant__ Scattering job, int width_bits) {
  for_each_index(items.count, [&](int64_t i) { items.keys[i] = key_of(job, i, width_bits), items.owners[i] = i; });
}

/// Combines each piece whose entries all have one key.
template <class T>
__global__ void __launch_bounds__(kBlock)
    combine_pieces(T* pieces, const __grid_constant__ Scattering job, Keyed sorted, Crossing crossing) {
  crossing.for_each([&](int64_t piece, int64_t number) {
    const int64_t first = piece * kPiece;
    if (sorted.keys[first] != sorted.keys[first + kPiece - 1] || sorted.keys[first] == kDropped) return;
    const Column<T> column(job, number);
    T total = column.value(sorted.owners[first]);
#pragma unroll 1
    for (int64_t i = first + 1; i < first + kPiece; ++i) total = column.combined(total, column.value(sorted.owners[i]));
    pieces[piece * job.columns.count + number] = total;
  });
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    combine_runs(const __grid_constant__ Scattering job, Keyed sorted, const T* pieces, Crossing crossing) {
  crossing.for_each([&](int64_t i, int64_t number) {
    const uint64_t key = sorted.keys[i];
    if (key == kDropped || (i > 0 && sorted.keys[i - 1] == key)) return;
    const Column<T> column(job, number);
    const auto reaches = [&](int64_t last) { return last < sorted.count && sorted.keys[last] == key; };
    T total = column.target(key);
    do {
      const bool whole = pieces && i % kPiece == 0 && reaches(i + kPiece - 1);
      total = column.combined(total,
                              whole ? pieces[i / kPiece * job.columns.count + number] : column.value(sorted.owners[i]));
      i += whole ? kPiece : 1;
    } while (reaches(i));
    column.target(key) = total;
  });
}

bool order_matters(const Scattering& job, ScalarType dtype) {
  if (job.rivals == 1 || (job.combine == Combine::Add && dtype == kLong)) return false;
  const auto moves_in_values = [](const Layout<3>::Offsets& strides) { return strides[1] != 0; };
  return job.combine != Combine::Assign ||
         std::any_of(job.entries.strides, job.entries.strides + job.entries.rank, moves_in_values);
}

template <class T>
void run(Device device, const Scattering& job, bool ordered) {
  const int64_t entries = job.entries.count;
  const Crossing each(job, entries, sizeof(T));
  if (!ordered) return launch_grid(device, scatter_unordered<T>, grid_for(device, each.count), job, each);

  KeySorter sorter(device, entries);
  launch_grid(device, key_entries, grid_for(device, entries), sorter.items(), job, kWidthBits<T>);
  sorter.sort(static_cast<int>(std::bit_width(static_cast<uint64_t>(job.reach))));
  DeviceMemory pieces;
  if (job.rivals >= 4 * kPiece) {
    const Crossing each_piece(job, entries / kPiece, sizeof(T));
    pieces = DeviceMemory(device, each_piece.count * sizeof(T));
    launch_grid(device, combine_pieces<T>, grid_for(device, each_piece.count), pieces.as<T>(), job, sorter.items(),
                each_piece);
  }
  launch_grid(device, combine_runs<T>, grid_for(device, each.count), job, sorter.items(), pieces.as<T>(), each);
}

}  // namespace

void scatter_entries(Device device, ScalarType dtype, const Scattering& job) {
  if (job.entries.count == 0 || job.columns.count == 0) return;
  const bool ordered = order_matters(job, dtype);
  // An assignment only moves bits, so any type of the same width serves.
  constexpr ScalarType kOfWidth[] = {kByte, kHalf, kFloat, kLong};
  if (job.combine == Combine::Assign) dtype = kOfWidth[std::countr_zero(elementSize(dtype))];
  visit_among<float, double, int64_t, Half, BFloat16, uint8_t>(dtype, [&]<class T> { run<T>(device, job, ordered); });
}

void scatter(const View& to, const View& index, int64_t step, const View& values, Combine combine) {
  Scattering job;
  job.to = to.data, job.values = values.data, job.index = index.as<int64_t>(), job.step = step, job.combine = combine;
  job.halted = PendingFault(to.device());
  if (to.storage) job.reach = static_cast<int64_t>(to.storage->nbytes()) / width_of(to);
  for (int64_t back = 1; back <= to.dim(); ++back) {
    const int64_t size = to.size(to.dim() - back), in_to = stride_from_end(to, back);
    const int64_t in_values = stride_from_end(values, back), in_index = stride_from_end(index, back);
    if (in_to == 0) job.rivals *= size;
    if (in_to == 0 || in_index != 0)
      job.entries.add(size, {in_to, in_values, in_index});
    else
      job.columns.add(size, {in_to, in_values});
  }
  scatter_entries(to.device(), to.dtype(), job);
}
PULLBACK_CUDA_KERNEL(scatter);

void sum_rows(const View& out, const View& to, const View& table, const View& from, const View& scales) {
  kernels::fill(out, 0);
  const int64_t width = width_of(out);
  Scattering job;
  job.to = out.data, job.index = to.as<int64_t>(), job.step = out.size(1), job.rivals = to.numel();
  job.values = table.data, job.sources = from.as<int64_t>(), job.source_bytes = job.step * width;
  job.scales = scales.data, job.reach = out.numel();
  job.entries.add(to.numel(), {0, 0, sizeof(int64_t)});
  job.columns.add(out.size(1), {width, width});
  scatter_entries(out.device(), out.dtype(), job);
}
PULLBACK_CUDA_KERNEL(sum_rows);

void add_serially(const View& to, const View& from) {
  Scattering job;
  job.to = to.data, job.values = from.data, job.rivals = to.numel(), job.reach = to.geometry->span();
  for (int64_t back = 1; back <= to.dim(); ++back)
    job.entries.add(to.size(to.dim() - back), {stride_from_end(to, back), stride_from_end(from, back), 0});
  scatter_entries(to.device(), to.dtype(), job);
}
PULLBACK_CUDA_KERNEL(add_serially);

}  // namespace pullback::kernels::gpu
