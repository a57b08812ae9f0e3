#pragma once

/// \file
/// `TensorAccessor`, for reading and writing single elements, and its packed form for a GPU's kernels.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "pullback/engine/tensor.h"

#ifdef __CUDACC__
#define PULLBACK_ON_HOST_OR_GPU __host__ __device__
#else
#define PULLBACK_ON_HOST_OR_GPU
#endif

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {

/// The first element's address. Throws unless `tensor` is on the CPU and has this dtype and this many dimensions.
void* accessible_data(const Tensor& tensor, ScalarType dtype, size_t rank);
/// The same for a tensor that may be on a GPU, and whose elements an index of that many bytes must reach.
void* packable_data(const Tensor& tensor, ScalarType dtype, size_t rank, size_t index_bytes);

}  // namespace detail

template <class T>
struct DefaultPtrTraits {
  using PtrType = T*;
};
/// Promises that no other pointer reaches the elements.
template <class T>
struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};

/// Reads and writes single elements as `a[i][j]`, without checks of the positions and without recording. It owns
/// nothing, so the tensor must outlive it and keep its shape.
template <class T, size_t N, template <class> class PtrTraits, class Index>
class TensorAccessor {
 public:
  static_assert(N > 0, "read a tensor without dimensions with item<T>()");

  PULLBACK_ON_HOST_OR_GPU TensorAccessor(T* data, const Index* sizes, const Index* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}

  ArrayRef<Index> sizes() const { return {sizes_, N}; }
  ArrayRef<Index> strides() const { return {strides_, N}; }
  PULLBACK_ON_HOST_OR_GPU Index size(Index dim) const { return sizes_[dim]; }
  PULLBACK_ON_HOST_OR_GPU Index stride(Index dim) const { return strides_[dim]; }
  PULLBACK_ON_HOST_OR_GPU T* data() const { return data_; }

  PULLBACK_ON_HOST_OR_GPU decltype(auto) operator[](Index index) const {
    if constexpr (N == 1)
      return data_[index * strides_[0]];
    else
      return TensorAccessor<T, N - 1, PtrTraits, Index>(data_ + index * strides_[0], sizes_ + 1, strides_ + 1);
  }

 private:
  typename PtrTraits<T>::PtrType data_;
  const Index* sizes_;
  const Index* strides_;
};

/// An accessor with its own copy of the sizes and strides, which can therefore be an argument of a GPU's kernel.
template <class T, size_t N, template <class> class PtrTraits, class Index>
class GenericPackedTensorAccessor {
 public:
  template <class Source>
  GenericPackedTensorAccessor(T* data, const Source* sizes, const Source* strides) : data_(data) {
    for (size_t i = 0; i < N; ++i)
      sizes_[i] = static_cast<Index>(sizes[i]), strides_[i] = static_cast<Index>(strides[i]);
  }

  PULLBACK_ON_HOST_OR_GPU Index size(Index dim) const { return sizes_[dim]; }
  PULLBACK_ON_HOST_OR_GPU Index stride(Index dim) const { return strides_[dim]; }
  PULLBACK_ON_HOST_OR_GPU T* data() const { return data_; }
  PULLBACK_ON_HOST_OR_GPU decltype(auto) operator[](Index index) const {
    return TensorAccessor<T, N, PtrTraits, Index>(data_, sizes_, strides_)[index];
  }

  GenericPackedTensorAccessor transpose(size_t a, size_t b) const {
    if (a >= N || b >= N) detail::throw_out_of_range("transpose", a >= N ? a : b, N);
    GenericPackedTensorAccessor other = *this;
    other.sizes_[a] = sizes_[b], other.strides_[a] = strides_[b];
    other.sizes_[b] = sizes_[a], other.strides_[b] = strides_[a];
    return other;
  }

 private:
  typename PtrTraits<T>::PtrType data_;
  Index sizes_[N];
  Index strides_[N];
};

template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, PtrTraits, int32_t>;
template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, PtrTraits, int64_t>;

template <class T, size_t N>
[[gnu::always_inline]] inline TensorAccessor<T, N> Tensor::accessor() const {
  T* first = static_cast<T*>(detail::accessible_data(*this, kDtypeOf<std::remove_const_t<T>>, N));
  return {first, sizes().data(), strides().data()};
}

template <class T, size_t N, template <class> class PtrTraits, class Index>
[[gnu::always_inline]] inline GenericPackedTensorAccessor<T, N, PtrTraits, Index> Tensor::generic_packed_accessor()
    const {
  T* first = static_cast<T*>(detail::packable_data(*this, kDtypeOf<std::remove_const_t<T>>, N, sizeof(Index)));
  return {first, sizes().data(), strides().data()};
}

}  // namespace pullback
#pragma GCC visibility pop
