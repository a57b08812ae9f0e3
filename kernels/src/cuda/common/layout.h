#pragma once

// From a position in a tensor to the addresses of its operands' elements.

#include <array>
#include <bit>
#include <cstdint>

#include "cuda/common/grid.h"
#include "pullback/core/error.h"
#include "pullback/kernels/internal/strided_iterator.h"

namespace pullback::kernels::gpu {

/// The second launch bound of a kernel that would otherwise be squeezed into 64 registers, and spill. It allows 128.
inline constexpr int kRoomyBlocks = 2;

/// Calls `body(i)` for this thread's share of a `grid_for(device, count)`.
template <class Body>
__device__ __forceinline__ void for_each_index(int64_t count, Body body) {
#pragma unroll 1
  for (int64_t i = grid_index(); i < count; i += grid_size()) body(i);
}

/// For a kernel that does not loop. More blocks than a grid can have make the launch fail.
inline Grid exact_grid(int64_t blocks, int threads = kBlock) {
  return {static_cast<unsigned>(std::min<int64_t>(blocks, ~0u)), static_cast<unsigned>(threads)};
}

template <class T>
__host__ __device__ T& at(const void* base, int64_t bytes) {
  return *reinterpret_cast<T*>(const_cast<char*>(static_cast<const char*>(base)) + bytes);
}

/// Divides numbers that are not negative by a multiplication, since a GPU has no instruction that divides integers.
class Divisor {
 public:
  Divisor(int64_t value = 1) : value_(value) {
    if (value <= 1) return;
    shift_ = static_cast<int>(std::bit_width(static_cast<uint64_t>(value - 1)));
    magic_ = static_cast<uint64_t>((((Wide{1} << shift_) - value) << 64) / value + 1);
  }

  __host__ __device__ int64_t value() const { return value_; }
  __host__ __device__ int64_t quotient(int64_t number) const {
    const auto bits = static_cast<uint64_t>(number);
    return static_cast<int64_t>((static_cast<uint64_t>(Wide{bits} * magic_ >> 64) + bits) >> shift_);
  }
  /// Returns the remainder, and leaves the quotient in `number`.
  __host__ __device__ int64_t take(int64_t& number) const {
    const int64_t whole = number;
    number = quotient(whole);
    return whole - number * value_;
  }

 private:
  using Wide = __uint128_t;

  int64_t value_;
  uint64_t magic_ = 0;
  int shift_ = 0;
};

/// The axes that `N` operands share, innermost first, with each operand's strides in bytes. There is at least one.
template <int N>
struct Layout {
  using Offsets = std::array<int64_t, N>;
  /// A kernel's arguments have room for no more.
  static constexpr int kMaxAxes = 25;

  /// Adds an axis outside the others, or lengthens the outermost if every operand runs on evenly.
  void add(int64_t size, const Offsets& steps) {
    if (size == 1) return;
    const int64_t outer = sizes[rank - 1].value();
    bool merges = true;
    for (int i = 0; i < N; ++i) merges = merges && steps[i] == strides[rank - 1][i] * outer;
    count *= size;
    if (outer == 1 || !merges) {
      if (outer != 1 && rank++ == kMaxAxes)
        throw NotImplementedError("CUDA kernels follow at most 25 dimensions that cannot be merged. Reshape first.");
      sizes[rank - 1] = size, strides[rank - 1] = steps;
    } else {
      sizes[rank - 1] = outer * size;
    }
  }

  int64_t inner_size() const { return sizes[0].value(); }

  /// Makes one position of every `factor` along the innermost axis. A remainder is dropped.
  void coarsen(int64_t factor) {
    count = count / inner_size() * (inner_size() / factor);
    sizes[0] = inner_size() / factor;
    for (int64_t& stride : strides[0]) stride *= factor;
  }

  /// Whether an operand that starts at `data` has a multiple of `bytes` as the address of each of its rows.
  bool aligns_rows(int operand, const void* data, int64_t bytes) const {
    auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data));
    for (int axis = 1; axis < rank; ++axis) bits |= strides[axis][operand];
    return (bits & (bytes - 1)) == 0;
  }

  __host__ __device__ Offsets offsets(int64_t position) const {
    Offsets result{};
    const int last = rank - 1;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 0; axis < last; ++axis) {
      const int64_t index = sizes[axis].take(position);
      for (int i = 0; i < N; ++i) result[i] += index * strides[axis][i];
    }
    for (int i = 0; i < N; ++i) result[i] += position * strides[last][i];
    return result;
  }

  int rank = 1;
  int64_t count = 1;
  Divisor sizes[kMaxAxes];
  Offsets strides[kMaxAxes] = {};
};

/// The first view gives the shape, and the others broadcast to it.
template <int N>
Layout<N> layout_of(const std::array<const View*, N>& views,
                    StridedIterator::Order order = StridedIterator::Order::Memory) {
  const StridedIterator merged(ArrayRef<const View*>(views.data(), views.size()), order);
  Layout<N> layout;
  for (int64_t dim = 0; dim < merged.dim(); ++dim) {
    typename Layout<N>::Offsets steps;
    for (int i = 0; i < N; ++i) steps[i] = merged.byte_stride(i, dim);
    layout.add(merged.size(dim), steps);
  }
  return layout;
}

inline int64_t width_of(const View& view) { return static_cast<int64_t>(elementSize(view.dtype())); }

/// A view's stride in bytes along the dimension that is `back` from its end, or zero if it broadcasts there.
inline int64_t stride_from_end(const View& view, int64_t back) {
  const int64_t dim = view.dim() - back;
  return dim < 0 || view.size(dim) == 1 ? 0 : view.stride(dim) * width_of(view);
}

/// A contiguous tensor seen as `[outer, length, inner]`, for work along the middle dimension.
struct LineSet {
  LineSet(int64_t outer, int64_t length, int64_t inner) : count(outer * inner), length(length), inner(inner) {}
  LineSet(const View& view, int64_t dim) : count(1), length(1) {
    int64_t later = 1;
    for (int64_t i = 0; i < view.dim(); ++i) (i < dim ? count : i == dim ? length : later) *= view.size(i);
    count *= later, inner = later;
  }

  /// Both in elements.
  __host__ __device__ int64_t stride() const { return inner.value(); }
  __device__ int64_t start(int64_t line) const {
    const int64_t column = inner.take(line);
    return line * length * stride() + column;
  }

  int64_t count, length;
  Divisor inner;
};

}  // namespace pullback::kernels::gpu
