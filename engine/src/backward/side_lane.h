#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "backward/pass.h"
#include "pullback/kernels/internal/arena.h"

namespace pullback::autograd {

/// Lets a second core sum the gradients of shared weights while the caller walks on down a chain, such as a recurrent
/// network's, whose nodes are too small to divide. The lane works in the plan's order, so every sum keeps its bits.
class SideLane final : public arena::SharedWork {
 public:
  /// Whether the pass has enough such work to repay waking a thread.
  static bool suits(const Pass& pass);

  explicit SideLane(Pass& pass);
  SideLane(const SideLane&) = delete;
  ~SideLane();

  /// Call it just before running a step. It takes over those of the step's edges that it can, or else waits for any
  /// work of its own that the step could notice.
  void prepare(uint32_t step);
  /// Completes the work that it took, and throws the first error in it.
  void finish();

  bool help() noexcept override;

 private:
  // Each job keeps a gradient and a node's saved values alive.
  static constexpr uint32_t kMostJobs = 16;

  struct alignas(64) Job {
    uint32_t step = 0;
    Tensor grad;
  };

  void post(uint32_t step);
  void wait_until(uint32_t done);
  void retire(uint32_t done) noexcept;

  Pass& pass_;
  const Plan& plan_;
  std::vector<bool> feeds_;  // For each step: whether the lane has been adding to its sum.
  uint32_t retired_ = 0;
  Job jobs_[kMostJobs];
  alignas(64) std::atomic<uint32_t> posted_{0};
  alignas(64) std::atomic<uint32_t> done_{0};
  std::atomic<bool> working_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  std::optional<arena::Offer> offer_;
};

}  // namespace pullback::autograd
