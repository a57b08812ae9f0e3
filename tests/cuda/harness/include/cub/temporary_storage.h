#pragma once

#include <cstring>

#include "harness.h"

namespace harness {

/// CUB's protocol: without storage, a call only says how much it wants. With it, the call is free to overwrite it.
inline cudaError_t run_with_storage(void* storage, size_t& bytes, size_t wanted, cudaStream_t stream,
                                    std::function<void()> work) {
  if (!storage) return bytes = wanted, cudaSuccess;
  HARNESS_REQUIRE(bytes >= wanted && on_device(storage, bytes) && is_current(stream), cudaErrorInvalidValue);
  count_call("cub");
  enqueue(stream, [=] { std::memset(storage, 0xff, wanted); });
  return enqueue(stream, std::move(work)), cudaSuccess;
}

}  // namespace harness
