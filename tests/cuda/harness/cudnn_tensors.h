#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <vector>

#include "elements.h"
#include "harness.h"
#include "libraries.h"

struct cudnnContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};

namespace harness {

using pullback::kernels::gpu::Graph;

/// What the real cuDNN says is in a descriptor. Missing dimensions are last, with a size of one.
struct Described {
  explicit Described(cudnnTensorDescriptor_t descriptor);
  explicit Described(cudnnFilterDescriptor_t descriptor);
  explicit Described(const Graph::Operand& operand);

  int64_t places() const { return int64_t{sizes[2]} * sizes[3] * sizes[4]; }
  int64_t numel() const { return places() * sizes[0] * sizes[1]; }
  bool is_packed(bool channels_last) const;
  /// Whether `data` is aligned, and all the elements from there are on the current device.
  bool holds(const void* data) const;

  /// The elements in row-major order.
  std::vector<double> read(const void* data) const;
  void write(void* data, const std::vector<double>& values, Blend blend) const;

  int dims = 0;
  std::array<int, 5> sizes = {1, 1, 1, 1, 1}, strides = {};
  ScalarType dtype = ScalarType::Undefined;

 private:
  std::array<int, 5> packed_strides(bool channels_last) const;
  int64_t offset_of(int64_t position) const;
};

inline bool is_usable(cudnnHandle_t handle) {
  return handle && handle->device == current_device() && is_current(handle->stream);
}

/// Whether it keeps the rules of cuDNN's convolutions.
bool is_convolution(const Graph& graph);
void convolve(const Graph& graph, std::span<void* const> data, bool tf32);

}  // namespace harness
