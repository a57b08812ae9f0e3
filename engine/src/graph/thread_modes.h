#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "pullback/core/internal/pool.h"
#include "pullback/engine/modes.h"

namespace pullback {

class Storage;
namespace autograd {
class Pass;
struct SavedTensorHooks;
}  // namespace autograd

/// What decides how this thread's ops are recorded. A backward pass carries its caller's to each thread that works on
/// it.
struct ThreadModes {
  bool grad = true;
  bool inference = false;
  detail::AutocastDtypes autocast;
  /// The checks of anomaly mode that this thread makes even while the mode is off.
  uint8_t checks = 0;
  /// In anomaly mode, the number of the custom Function's call whose forward or backward is running.
  uint32_t function_call = 0;
  const std::shared_ptr<const autograd::SavedTensorHooks>* saved_tensor_hooks = nullptr;
  /// The destination of the running in-place op: whatever is saved of it must be a copy.
  const Storage* about_to_change = nullptr;
  /// The backward pass that this thread is working on.
  autograd::Pass* pass = nullptr;
  /// The running step, if its formulas may add straight to the pass's sums, and the edge whose formula is running.
  uint32_t open_step = UINT32_MAX;
  uint32_t edge = 0;
};
extern PULLBACK_THREAD_LOCAL ThreadModes modes;

/// The sequence number of this thread's latest node.
extern PULLBACK_THREAD_LOCAL uint64_t node_clock;

/// Gives a variable another value for a while.
template <class T>
class Setting {
 public:
  Setting(T& variable, std::type_identity_t<T> value) : variable_(variable), outer_(std::exchange(variable, value)) {}
  Setting(const Setting&) = delete;
  ~Setting() { variable_ = outer_; }

 private:
  T& variable_;
  T outer_;
};

}  // namespace pullback
