#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "pullback/allocator/internal/cuda_stream.h"

namespace pullback::cuda {

/// One CUDA stream and the points that have been marked in it, which count from 1. Any thread may call it. A call that
/// cannot throw keeps its failure for `check`, and a failed stream counts as finished, so that nothing waits for ever.
class Timeline {
 public:
  explicit Timeline(Stream stream);

  cudaStream_t handle() const { return handle_; }
  Fault* fault() const { return fault_; }

  uint64_t mark() noexcept;
  bool has_passed(uint64_t position) noexcept;
  void await(uint64_t position) noexcept;
  /// Makes another stream's later work wait for the position.
  void hold_back(cudaStream_t other, uint64_t position);
  /// Throws, once, the first failure in the finished work.
  void check();

 private:
  // These need the lock.
  cudaEvent_t event_at(uint64_t position) const { return pending_[position - passed_ - 1]; }
  void retire_finished() noexcept;
  bool succeeded(cudaError_t status) noexcept;

  const Device device_;
  cudaStream_t handle_ = nullptr;
  Fault* fault_ = nullptr;

  std::mutex mutex_;
  uint64_t passed_ = 0;
  std::deque<cudaEvent_t> pending_;  // For the positions after `passed_`.
  std::vector<cudaEvent_t> spare_;
  cudaError_t failure_ = cudaSuccess;
};

}  // namespace pullback::cuda
