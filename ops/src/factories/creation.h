#pragma once

#include <optional>

#include "pullback/engine/tensor.h"

/// How factories turn `TensorOptions` into a tensor.
namespace pullback::creation {

/// `options` with `dtype` if it names none.
inline TensorOptions or_dtype(const TensorOptions& options, ScalarType dtype) {
  return options.has_dtype() ? options : options.dtype(dtype);
}

/// An uninitialised leaf, which already requires a gradient if `options` says so: fill it with kernels, not with ops.
Tensor blank(IntArrayRef sizes, const TensorOptions& options, std::optional<MemoryFormat> format = std::nullopt);
/// The same, with whatever `options` and `format` leave open taken from `like`.
Tensor blank_like(const Tensor& like, const TensorOptions& options, std::optional<MemoryFormat> format);

/// The values of `tensor`, which is new and has no history, as `options` wants them.
Tensor finished(Tensor tensor, const TensorOptions& options);

}  // namespace pullback::creation
