#pragma once

/// \file
/// The small helpers with which authors of kernels check their arguments, choose a device and divide their work.

#include <cstdint>
#include <optional>

#include "pullback/allocator/accelerator.h"
#include "pullback/core/assertions.h"
#include "pullback/ops/accessor.h"

namespace pullback {

/// A `DeviceGuard` that may be empty. It makes a GPU current for CUDA's own calls too.
class OptionalDeviceGuard {
 public:
  OptionalDeviceGuard() = default;
  explicit OptionalDeviceGuard(std::optional<Device> device) {
    if (device) reset_device(*device);
  }

  void reset_device(Device device) {
    guard_.reset();
    guard_.emplace(device);
    if (device.is_cuda()) native_stream(current_stream(device));
  }
  void reset() { guard_.reset(); }
  std::optional<Device> original_device() const {
    return guard_ ? std::optional(guard_->original_device()) : std::nullopt;
  }
  std::optional<Device> current_device() const {
    return guard_ ? std::optional(pullback::current_device(original_device()->type())) : std::nullopt;
  }

 private:
  std::optional<DeviceGuard> guard_;
};

template <class Container>
int64_t multiply_integers(const Container& factors) {
  int64_t product = 1;
  for (const int64_t factor : factors) product *= factor;
  return product;
}

/// A dimension that may count from the end, as one that does not.
[[gnu::always_inline]] inline int64_t maybe_wrap_dim(int64_t dim, int64_t rank, bool wrap_scalar = true) {
  if (rank == 0 && wrap_scalar) rank = 1;
  PULLBACK_REQUIRE_WITH(IndexError, dim >= -rank && dim < rank, "dimension ", dim, " is out of range for ", rank,
                        " dimensions.");
  return dim < 0 ? dim + rank : dim;
}

/// Nothing for an undefined tensor.
inline std::optional<Device> device_of(const std::optional<Tensor>& tensor) {
  return tensor && tensor->defined() ? std::optional(tensor->device()) : std::nullopt;
}

}  // namespace pullback

namespace at {
namespace internal {
/// About as many simple operations as are worth a thread.
inline constexpr int64_t GRAIN_SIZE = 32768;
}  // namespace internal

template <class T>
PULLBACK_ON_HOST_OR_GPU constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}
template <class T>
PULLBACK_ON_HOST_OR_GPU constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}
constexpr int64_t divup(int64_t a, int64_t b) { return ceil_div(a, b); }

}  // namespace at

#define C10_HOST_DEVICE PULLBACK_ON_HOST_OR_GPU
#define C10_RESTRICT __restrict__
#define C10_ALWAYS_INLINE __attribute__((always_inline)) inline
#define C10_NOINLINE __attribute__((noinline))
#define C10_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)
#define C10_UNLIKELY(condition) __builtin_expect(static_cast<bool>(condition), 0)
