#include "pullback/kernels/internal/indexing.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <type_traits>

#include "cpu/index/runs.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/strided_iterator.h"

namespace pullback::kernels {
namespace {

using Run = StridedIterator::Run;

constexpr int64_t kGrain = 1 << 14;
// A loop of this fixed length is vectorised at -O2. It is also the least of a row that a thread takes.
constexpr int64_t kBlock = 16;

// Where one position serves a whole contiguous row of both operands, kernels walk the rows instead of the elements.
class Rows {
 public:
  Rows(const View& whole, const View& other, const View& index) {
    for (; dims_ < whole.dim() && whole.numel() > 0; ++dims_) {
      const int64_t size = whole.size(whole.dim() - 1 - dims_);
      if (size > 1 && (next_stride(whole) != length_ || next_stride(other) != length_ || next_stride(index) != 0))
        break;
      length_ *= size;
    }
  }

  int64_t length() const { return length_; }
  /// The first element of each row.
  View heads(const View& view) const {
    if (length_ == 1) return view;
    Dims sizes(view.sizes());
    std::fill(sizes.end() - std::min(dims_, view.dim()), sizes.end(), 1);
    return view.restrided(sizes, view.strides());
  }

 private:
  int64_t next_stride(const View& view) const {
    const int64_t dim = view.dim() - 1 - dims_;
    return dim < 0 || view.size(dim) == 1 ? 0 : view.stride(dim);
  }

  int64_t dims_ = 0;
  int64_t length_ = 1;
};

// Rows lie anywhere, so the processor cannot guess the next one. It does follow a long row once it has started.
constexpr int64_t kRowsAhead = 4;
void prefetch_row(const void* row, int64_t bytes) {
  for (int64_t at = 0; at < std::min<int64_t>(bytes, 512); at += 64)
    __builtin_prefetch(static_cast<const char*>(row) + at);
}

template <class T>
void gather_run(const Run run, int64_t step, int64_t length) {
  const auto source = [&](int64_t i) { return &run.at<T>(1, i) + run.at<int64_t>(2, i) * step; };
  if (length == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < run.count; ++i) std::memcpy(&run.at<T>(0, i), source(i), sizeof(T));
    return;
  }
  for (int64_t i = 0, bytes = length * sizeof(T); i < run.count; ++i) {
    if (i + kRowsAhead < run.count) prefetch_row(source(i + kRowsAhead), bytes);
    std::memcpy(&run.at<T>(0, i), source(i), bytes);
  }
}

void cpu_gather(const View& out, const View& from, const View& index, int64_t step) {
  const Rows rows(out, from, index);
  const View to = rows.heads(out), origins = rows.heads(from), positions = rows.heads(index);
  visit_width(out.dtype(), [&]<class T> {
    StridedIterator({&to, &origins, &positions}).parallel_for_each(kGrain / rows.length() + 1, [&](const Run& run) {
      gather_run<T>(run, step, rows.length());
    });
  });
}

template <Combine kCombine, class T>
T combined(T old, T value) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (kCombine == Combine::Add) return static_cast<Wrapping>(old) + static_cast<Wrapping>(value);
  if constexpr (kCombine == Combine::Multiply) return static_cast<Wrapping>(old) * static_cast<Wrapping>(value);
  if constexpr (kCombine == Combine::Max) return old >= value || old != old ? old : value;  // NOLINT
  if constexpr (kCombine == Combine::Min) return old <= value || old != old ? old : value;  // NOLINT
  return value;
}

template <class T, class Update>
void update_row(T* __restrict to, const T* __restrict from, int64_t count, Update update) {
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    T block[kBlock];
    for (int64_t j = 0; j < kBlock; ++j) block[j] = update(to[i + j], from[i + j]);
    std::memcpy(to + i, block, sizeof block);
  }
  for (; i < count; ++i) to[i] = update(to[i], from[i]);
}

template <Combine kCombine, class T>
void scatter_run(const Run& given, int64_t step, int64_t length) {
  const Run run = given;  // A copy, which the stores below cannot alias.
  const auto target = [&](int64_t i) { return &run.at<T>(0, i) + run.at<int64_t>(1, i) * step; };
  const auto update = [](T old, T value) { return combined<kCombine>(old, value); };
  if (length == 1) {
    // A load may have to wait for the addresses of earlier stores, so a batch's positions are read before it writes.
    constexpr int64_t kBatch = 8;
    int64_t i = 0;
    for (; i + kBatch <= run.count; i += kBatch) {
      T* targets[kBatch];
#pragma GCC unroll 8
      for (int64_t j = 0; j < kBatch; ++j) targets[j] = target(i + j);
#pragma GCC unroll 8
      for (int64_t j = 0; j < kBatch; ++j) *targets[j] = update(*targets[j], run.at<T>(2, i + j));
    }
    for (; i < run.count; ++i) *target(i) = update(*target(i), run.at<T>(2, i));
    return;
  }
  for (int64_t i = 0; i < run.count; ++i) {
    if (i + kRowsAhead < run.count) prefetch_row(target(i + kRowsAhead), length * sizeof(T));
    update_row(target(i), &run.at<T>(2, i), length, update);
  }
}

using ScatterRun = void (*)(const Run&, int64_t, int64_t);

ScatterRun scatter_run_for(Combine combine, ScalarType dtype) {
  if (combine == Combine::Assign)
    return visit_width(dtype, []<class T>() -> ScatterRun { return scatter_run<Combine::Assign, T>; });
  return visit_among<float, double, int64_t>(dtype, [&]<class T>() -> ScatterRun {
    return combine == Combine::Add        ? scatter_run<Combine::Add, T>
           : combine == Combine::Multiply ? scatter_run<Combine::Multiply, T>
           : combine == Combine::Max      ? scatter_run<Combine::Max, T>
                                          : scatter_run<Combine::Min, T>;
  });
}

// Part of the dimension that is `back` from the end, unless the view broadcasts along it.
View narrowed(const View& view, int64_t back, int64_t begin, int64_t end) {
  const int64_t dim = view.dim() - back;
  if (dim < 0 || view.size(dim) == 1) return view;
  Dims sizes(view.sizes());
  sizes[dim] = end - begin;
  return view.restrided(sizes, view.strides(), begin * view.stride(dim));
}

void cpu_scatter(const View& to, const View& index, int64_t step, const View& values, Combine combine) {
  const ScatterRun write = scatter_run_for(combine, to.dtype());
  const auto write_all = [&](const View& own_to, const View& own_index, const View& own_values) {
    const Rows rows(own_to, own_values, own_index);
    const View origins = rows.heads(own_to), positions = rows.heads(own_index), sources = rows.heads(own_values);
    StridedIterator({&origins, &positions, &sources}, StridedIterator::Order::Logical).for_each([&](const Run& run) {
      write(run, step, rows.length());
    });
  };
  // Threads share out a dimension that the index does not choose, so no two of them reach one element.
  int64_t dim = 0;
  while (dim < to.dim() && (to.stride(dim) == 0 || to.size(dim) < 2)) ++dim;
  if (dim == to.dim() || to.numel() < 2 * kGrain) return write_all(to, index, values);
  const int64_t back = to.dim() - dim, slice = to.numel() / to.size(dim);
  // Rows that lie anywhere are cut as seldom as possible, since each part starts with a wait for memory.
  const int64_t least = back == 1 ? std::max(4 * kBlock, to.size(dim) / get_num_threads()) : 1;
  parallel_for(0, to.size(dim), std::max(kGrain / slice, least), [&](int64_t begin, int64_t end) {
    write_all(narrowed(to, back, begin, end), narrowed(index, back, begin, end), narrowed(values, back, begin, end));
  });
}

std::optional<int64_t> cpu_index_outside(const View& given, int64_t lowest, int64_t highest) {
  if (given.numel() == 0) return std::nullopt;
  View index = given;
  for (int64_t dim = 0; dim < index.dim(); ++dim)
    if (index.stride(dim) == 0) index = row_starts(index, dim);
  // The sign bit of this is set for an offender. Collecting it needs no branch.
  const auto alarm = [=](uint64_t value) { return (value - lowest) | (highest - value); };
  const StridedIterator elements({&index}, StridedIterator::Order::Memory);
  std::atomic<bool> found = false;
  elements.parallel_for_each(4 * kGrain, [&](const Run& run) {
    uint64_t alarms = 0;
    int64_t i = 0;
    for (const auto* values = &run.at<uint64_t>(0, 0); run.strides[0] == 8 && i + kBlock <= run.count; i += kBlock)
#pragma GCC unroll 8
      for (int64_t j = 0; j < kBlock; ++j) alarms |= alarm(values[i + j]);
    for (; i < run.count; ++i) alarms |= alarm(run.at<uint64_t>(0, i));
    if (alarms >> 63) found.store(true, std::memory_order_relaxed);
  });
  std::optional<int64_t> first;
  if (found)
    elements.for_each([&](const Run& run) {
      for (int64_t i = 0; i < run.count && !first; ++i)
        if (alarm(run.at<uint64_t>(0, i)) >> 63) first = run.at<int64_t>(0, i);
    });
  return first;
}

void cpu_fold_positions(const View& out, const View& major, const View& index, int64_t size) {
  StridedIterator({&out, &major, &index}).parallel_for_each(kGrain, [size](const Run run) {
    for (int64_t i = 0, count = size; i < run.count; ++i) {
      const int64_t own = run.at<int64_t>(2, i);
      run.at<int64_t>(0, i) = run.at<int64_t>(1, i) * count + own + (own >> 63 & count);
    }
  });
}

void cpu_offsets_of(const View& out, const View& positions, const Dims& sizes, const Dims& strides) {
  StridedIterator({&out, &positions}).parallel_for_each(kGrain, [&](const Run& run) {
    for (int64_t i = 0; i < run.count; ++i) {
      int64_t rest = run.at<int64_t>(1, i), offset = 0;
      for (size_t dim = sizes.size() - 1; dim > 0; rest /= sizes[dim--]) offset += rest % sizes[dim] * strides[dim];
      run.at<int64_t>(0, i) = offset + rest * strides[0];
    }
  });
}

void cpu_coordinates_of(const View& out, const View& positions, const Dims& sizes) {
  const int64_t count = positions.numel();
  if (out.numel() == 0) return;
  // The first row holds what is left of the positions as each dimension is peeled off. They ascend, so a division is
  // needed only where a new row starts.
  parallel_for(0, count, kGrain, [&](int64_t begin, int64_t end) {
    int64_t* rest = out.as<int64_t>();
    std::copy(positions.as<int64_t>() + begin, positions.as<int64_t>() + end, rest + begin);
    for (size_t dim = sizes.size() - 1; dim > 0; --dim) {
      int64_t* coordinates = rest + dim * count;
      for (int64_t i = begin, size = sizes[dim], row = 0, start = 0; i < end; ++i) {
        if (rest[i] - start >= size) row = rest[i] / size, start = row * size;
        coordinates[i] = rest[i] - start;
        rest[i] = row;
      }
    }
  });
}

int64_t count_flags(const uint8_t* flags, int64_t length) {
  constexpr int64_t kBytes = 128;
  int64_t count = 0, i = 0;
  for (; i + kBytes <= length; i += kBytes) {
    uint8_t in_block = 0;
    for (int64_t j = 0; j < kBytes; ++j) in_block += flags[i + j] != 0;
    count += in_block;
  }
  return count + std::count_if(flags + i, flags + length, [](uint8_t flag) { return flag != 0; });
}

int64_t cpu_count_true(const View& mask) { return count_flags(mask.as<uint8_t>(), mask.numel()); }

void cpu_true_positions(const View& out, const View& mask) {
  constexpr int64_t kChunk = 4 * kGrain;
  const auto* flags = mask.as<uint8_t>();
  const int64_t length = mask.numel(), chunks = divide_up(length, kChunk);
  // Where each chunk's positions start.
  Dims starts(chunks + 1, out.numel());
  starts[0] = 0;
  for (int64_t i = 1; i < chunks; ++i)
    starts[i] = std::min(starts[i - 1] + count_flags(flags + (i - 1) * kChunk, kChunk), out.numel());
  parallel_for(0, chunks, 1, [&](int64_t first, int64_t last) {
    int64_t *next = out.as<int64_t>() + starts[first], *const end = out.as<int64_t>() + starts[last];
    // Every position is written, and kept only if it is true: a branch would be unpredictable.
    const auto offer = [&next, flags](int64_t position) {
      const bool is_true = flags[position] != 0;
      *next = position;
      next += is_true;
    };
    int64_t i = first * kChunk;
    const int64_t count = length;
    for (; end - next >= kBlock && i + kBlock <= count; i += kBlock) {
#pragma GCC unroll 16
      for (int64_t j = 0; j < kBlock; ++j) offer(i + j);
    }
    for (; next < end && i < count; ++i) offer(i);
  });
}

}  // namespace

PULLBACK_KERNEL(gather, cpu_gather);
PULLBACK_KERNEL(scatter, cpu_scatter);
PULLBACK_KERNEL(index_outside, cpu_index_outside);
PULLBACK_KERNEL(fold_positions, cpu_fold_positions);
PULLBACK_KERNEL(offsets_of, cpu_offsets_of);
PULLBACK_KERNEL(coordinates_of, cpu_coordinates_of);
PULLBACK_KERNEL(count_true, cpu_count_true);
PULLBACK_KERNEL(true_positions, cpu_true_positions);

}  // namespace pullback::kernels
