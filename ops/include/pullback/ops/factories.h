#pragma once

/// \file
/// New tensors. Unless `options` names a dtype they have the default one, or that of the numbers that they are given.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Uninitialised. Anomaly mode fills floats with NaN.
Tensor empty(IntArrayRef sizes, TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, TensorOptions options = {});
Tensor zeros(IntArrayRef sizes, TensorOptions options = {});
Tensor ones(IntArrayRef sizes, TensorOptions options = {});
Tensor full(IntArrayRef sizes, const Scalar& value, TensorOptions options = {});
/// No dimensions, and the default dtype whatever the number's.
Tensor scalar_tensor(const Scalar& value, TensorOptions options = {});

/// The shape of `self` and, unless told otherwise, its dtype, device and order in memory.
Tensor empty_like(const Tensor& self, TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor zeros_like(const Tensor& self, TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor ones_like(const Tensor& self, TensorOptions options = {}, std::optional<MemoryFormat> format = std::nullopt);
Tensor full_like(const Tensor& self, const Scalar& value, TensorOptions options = {},
                 std::optional<MemoryFormat> format = std::nullopt);

/// From `start` up to but not including `end`; int64 if all the numbers are integers.
Tensor arange(const Scalar& end, TensorOptions options = {});
Tensor arange(const Scalar& start, const Scalar& end, TensorOptions options = {});
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, TensorOptions options = {});
/// Like `arange`, but includes `end`.
Tensor range(const Scalar& start, const Scalar& end, const Scalar& step = 1, TensorOptions options = {});
Tensor range(const Scalar& start, const Scalar& end, TensorOptions options);
/// `steps` evenly spaced numbers, with both ends exact; `logspace` raises `base` to them.
Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps, TensorOptions options = {});
Tensor logspace(const Scalar& start, const Scalar& end, int64_t steps, double base = 10, TensorOptions options = {});
/// An end may be a tensor without dimensions. It gets no gradient.
Tensor linspace(const Tensor& start, const Tensor& end, int64_t steps, TensorOptions options = {});
Tensor linspace(const Tensor& start, const Scalar& end, int64_t steps, TensorOptions options = {});
Tensor linspace(const Scalar& start, const Tensor& end, int64_t steps, TensorOptions options = {});
Tensor logspace(const Tensor& start, const Tensor& end, int64_t steps, double base = 10, TensorOptions options = {});
Tensor logspace(const Tensor& start, const Scalar& end, int64_t steps, double base = 10, TensorOptions options = {});
Tensor logspace(const Scalar& start, const Tensor& end, int64_t steps, double base = 10, TensorOptions options = {});

Tensor eye(int64_t n, TensorOptions options = {});
Tensor eye(int64_t rows, int64_t columns, TensorOptions options = {});
/// The rows and the columns, as `[2, count]`, of the elements that `tril` or `triu` keeps.
Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset = 0, TensorOptions options = kLong);
Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset = 0, TensorOptions options = kLong);

/// Periodic windows are one element short of symmetric, as spectral analysis wants them.
Tensor hann_window(int64_t length, TensorOptions options = {});
Tensor hann_window(int64_t length, bool periodic, TensorOptions options = {});
Tensor hamming_window(int64_t length, TensorOptions options = {});
Tensor hamming_window(int64_t length, bool periodic, TensorOptions options = {});
/// `alpha - beta * cos(2 pi x)`.
Tensor hamming_window(int64_t length, bool periodic, double alpha, TensorOptions options = {});
Tensor hamming_window(int64_t length, bool periodic, double alpha, double beta, TensorOptions options = {});
Tensor blackman_window(int64_t length, TensorOptions options = {});
Tensor blackman_window(int64_t length, bool periodic, TensorOptions options = {});
Tensor bartlett_window(int64_t length, TensorOptions options = {});
Tensor bartlett_window(int64_t length, bool periodic, TensorOptions options = {});
/// A larger `beta`, which is 12 otherwise, makes it narrower.
Tensor kaiser_window(int64_t length, TensorOptions options = {});
Tensor kaiser_window(int64_t length, bool periodic, TensorOptions options = {});
Tensor kaiser_window(int64_t length, bool periodic, double beta, TensorOptions options = {});

/// The factories above, written to `out`, which gives the dtype and the device and is resized if need be.
Tensor& empty_like_out(const Tensor& out, const Tensor& self, std::optional<MemoryFormat> format = std::nullopt);
Tensor& zeros_like_out(const Tensor& out, const Tensor& self, std::optional<MemoryFormat> format = std::nullopt);
Tensor& ones_like_out(const Tensor& out, const Tensor& self, std::optional<MemoryFormat> format = std::nullopt);
Tensor& full_like_out(const Tensor& out, const Tensor& self, const Scalar& value,
                      std::optional<MemoryFormat> format = std::nullopt);
Tensor& zeros_out(const Tensor& out, IntArrayRef sizes);
Tensor& ones_out(const Tensor& out, IntArrayRef sizes);
Tensor& full_out(const Tensor& out, IntArrayRef sizes, const Scalar& value);
Tensor& arange_out(const Tensor& out, const Scalar& end);
Tensor& arange_out(const Tensor& out, const Scalar& start, const Scalar& end, const Scalar& step);
Tensor& linspace_out(const Tensor& out, const Scalar& start, const Scalar& end, int64_t steps);
Tensor& logspace_out(const Tensor& out, const Scalar& start, const Scalar& end, int64_t steps, double base = 10);
Tensor& eye_out(const Tensor& out, int64_t n);
Tensor& eye_out(const Tensor& out, int64_t rows, int64_t columns);

namespace detail {

/// The argument of `tensor`: a number, an array of numbers, or braces around more of these. It owns nothing.
struct TensorLiteral {
  enum class Kind : uint8_t { Number, Array, Bits, Braces };

  TensorLiteral() = default;
  template <class T>
  requires std::is_arithmetic_v<T> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16> || ComplexNumber<T>
  TensorLiteral(T value)
      : kind(Kind::Number), dtype(kDtypeOf<T> == ScalarType::Undefined ? kLong : kDtypeOf<T>), number(value) {}
  TensorLiteral(const Scalar& value) : kind(Kind::Number), dtype(value.type()), number(value) {}
  template <class T>
  requires(kDtypeOf<T> != ScalarType::Undefined) TensorLiteral(ArrayRef<T> values)
      : kind(Kind::Array), dtype(kDtypeOf<T>), items(values.data()), count(values.size()) {}
  template <class T>
  requires(kDtypeOf<T> != ScalarType::Undefined) TensorLiteral(const std::vector<T>& values)
      : TensorLiteral(ArrayRef<T>(values)) {}
  TensorLiteral(const std::vector<bool>& values)
      : kind(Kind::Bits), dtype(kBool), items(&values), count(values.size()) {}
  TensorLiteral(const std::initializer_list<TensorLiteral>& parts) : items(std::data(parts)), count(parts.size()) {}

  Kind kind = Kind::Braces;
  ScalarType dtype = ScalarType::Undefined;
  Scalar number;
  const void* items = nullptr;
  size_t count = 0;
};

/// Checks `sizes` against `count`, and only then calls `take`, which returns the owner of `data`.
Tensor adopt_elements(void* data, size_t count, ScalarType dtype, OptionalIntArrayRef sizes,
                      const std::function<std::shared_ptr<void>()>& take);

}  // namespace detail

/// A copy of a number, of nested braces, or of a vector or `ArrayRef`. `int` and `int64_t` give int64; `float` and
/// `double` give the default dtype.
Tensor tensor(const detail::TensorLiteral& values, TensorOptions options = {});

/// Frees the memory that `from_blob` was given.
using Deleter = std::function<void(void*)>;

/// A tensor over the caller's memory, which must outlive it, its views and any graph that saved it. `deleter` is called
/// with `data` once they have all gone.
Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options = {});
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options = {});
Tensor from_blob(void* data, IntArrayRef sizes, const Deleter& deleter, TensorOptions options = {});
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const Deleter& deleter,
                 TensorOptions options = {});

/// Takes over a vector's memory without a copy, so unlike `from_blob` it cannot dangle. The dtype is `T`'s. One of
/// `sizes` may be -1; without them the tensor has one dimension.
template <class T>
[[gnu::always_inline]] inline Tensor from_vector(std::vector<T>&& values, OptionalIntArrayRef sizes = std::nullopt) {
  static_assert(kDtypeOf<T> != ScalarType::Undefined && !std::is_same_v<T, bool>,
                "no dtype is laid out as this vector");
  return detail::adopt_elements(values.data(), values.size(), kDtypeOf<T>, sizes,
                                [&values] { return std::make_shared<std::vector<T>>(std::move(values)); });
}

}  // namespace pullback
#pragma GCC visibility pop
