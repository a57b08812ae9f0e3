#pragma once

/// \file
/// `TensorAccessor`, for reading and writing single elements.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {

/// The first element's address. Throws unless `tensor` is on the CPU and has this dtype and this many dimensions.
void* accessible_data(const Tensor& tensor, ScalarType dtype, size_t rank);

}  // namespace detail

/// Reads and writes single elements as `a[i][j]`, without checks of the positions and without recording. It owns
/// nothing, so the tensor must outlive it and keep its shape.
template <class T, size_t N>
class TensorAccessor {
 public:
  static_assert(N > 0, "read a tensor without dimensions with item<T>()");

  TensorAccessor(T* data, const int64_t* sizes, const int64_t* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}

  IntArrayRef sizes() const { return IntArrayRef(sizes_, N); }
  IntArrayRef strides() const { return IntArrayRef(strides_, N); }
  int64_t size(int64_t dim) const { return sizes_[dim]; }
  int64_t stride(int64_t dim) const { return strides_[dim]; }
  T* data() const { return data_; }

  decltype(auto) operator[](int64_t index) const {
    if constexpr (N == 1)
      return data_[index * strides_[0]];
    else
      return TensorAccessor<T, N - 1>(data_ + index * strides_[0], sizes_ + 1, strides_ + 1);
  }

 private:
  T* data_;
  const int64_t* sizes_;
  const int64_t* strides_;
};

template <class T, size_t N>
[[gnu::always_inline]] inline TensorAccessor<T, N> Tensor::accessor() const {
  T* first = static_cast<T*>(detail::accessible_data(*this, kDtypeOf<std::remove_const_t<T>>, N));
  return {first, sizes().data(), strides().data()};
}

}  // namespace pullback
#pragma GCC visibility pop
