#pragma once

/// \file
/// The rest of `at::autocast`, over the four functions in engine/modes.h.

#include <optional>
#include <vector>

#include "pullback/engine/tensor.h"

namespace pullback::autocast {

constexpr bool is_autocast_available(DeviceType) { return true; }

// The older names, each for one kind of device.
inline bool is_enabled() { return is_autocast_enabled(kCUDA); }
inline void set_enabled(bool enabled) { set_autocast_enabled(kCUDA, enabled); }
inline ScalarType get_autocast_gpu_dtype() { return get_autocast_dtype(kCUDA); }
inline void set_autocast_gpu_dtype(ScalarType dtype) { set_autocast_dtype(kCUDA, dtype); }
inline bool is_cpu_enabled() { return is_autocast_enabled(kCPU); }
inline void set_cpu_enabled(bool enabled) { set_autocast_enabled(kCPU, enabled); }
inline ScalarType get_autocast_cpu_dtype() { return get_autocast_dtype(kCPU); }
inline void set_autocast_cpu_dtype(ScalarType dtype) { set_autocast_dtype(kCPU, dtype); }

// Casts of weights are not cached, so none can be stale.
inline void clear_cache() {}
inline bool is_autocast_cache_enabled() { return false; }
inline void set_autocast_cache_enabled(bool) {}

inline int& nesting() {
  thread_local int depth = 0;
  return depth;
}
/// Each returns the new depth.
inline int increment_nesting() { return ++nesting(); }
inline int decrement_nesting() { return --nesting(); }

/// Whether autocast on that kind of device would cast the tensor.
inline bool is_eligible(const Tensor& tensor, DeviceType type = kCUDA) {
  return tensor.is_floating_point() && tensor.scalar_type() != kDouble && tensor.device().type() == type;
}
/// The tensor in `dtype`, if it is eligible.
[[gnu::always_inline]] inline Tensor cached_cast(ScalarType dtype, const Tensor& tensor, DeviceType type = kCUDA) {
  return is_eligible(tensor, type) ? tensor.to(dtype) : tensor;
}
inline std::optional<Tensor> cached_cast(ScalarType dtype, const std::optional<Tensor>& tensor,
                                         DeviceType type = kCUDA) {
  return tensor ? cached_cast(dtype, *tensor, type) : tensor;
}
inline std::vector<Tensor> cached_cast(ScalarType dtype, TensorList tensors, DeviceType type = kCUDA) {
  std::vector<Tensor> cast;
  for (const Tensor& tensor : tensors) cast.push_back(cached_cast(dtype, tensor, type));
  return cast;
}

}  // namespace pullback::autocast
