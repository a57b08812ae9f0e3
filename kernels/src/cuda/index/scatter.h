#pragma once

#include <cstdint>

#include "cuda/common/layout.h"
#include "pullback/kernels/internal/indexing.h"

namespace pullback::kernels::gpu {

/// No device holds more elements.
inline constexpr int64_t kMaxReach = (int64_t{1} << 40) - 1;

/// Rows of values, the entries, each of which is combined into the row of `to` that its index chooses.
struct Scattering {
  void* to = nullptr;
  const void* values = nullptr;
  /// May be null. An entry whose index is negative is dropped.
  const int64_t* index = nullptr;
  /// The elements of `to` for each unit of an index.
  int64_t step = 0;
  /// May be null. Entry `i` reads `sources[i] * source_bytes` further into `values`.
  const int64_t* sources = nullptr;
  int64_t source_bytes = 0;
  /// May be null. Entry `i` is multiplied by `scales[i]`.
  const void* scales = nullptr;
  Combine combine = Combine::Add;
  /// No entry reaches as many elements into `to` as this.
  int64_t reach = kMaxReach;
  PendingFault halted;
  /// How many entries could reach one element.
  int64_t rivals = 1;
  /// Over `to`, `values` and `index`, in the order in which the entries arrive.
  Layout<3> entries;
  /// Over `to` and `values`.
  Layout<2> columns;
};

void scatter_entries(Device device, ScalarType dtype, const Scattering& scattering);

}  // namespace pullback::kernels::gpu
