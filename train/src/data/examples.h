#pragma once

#include "pullback/engine/internal/op.h"

namespace pullback::data::datasets {

inline Tensor slice_at(const Tensor& all, size_t index) {
  PULLBACK_CHECK(index < static_cast<size_t>(all.size(0)), IndexError, "there is no example {}: the dataset has {}.",
                 index, all.size(0));
  return all.select(0, static_cast<int64_t>(index));
}

inline void scale_pixels(const uint8_t* pixels, size_t count, float* out) {
  float levels[256];
  for (int level = 0; level < 256; ++level) levels[level] = static_cast<float>(level) / 255;
  for (size_t i = 0; i < count; ++i) out[i] = levels[pixels[i]];
}

}  // namespace pullback::data::datasets
