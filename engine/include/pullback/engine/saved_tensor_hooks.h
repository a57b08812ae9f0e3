#pragma once

#include <any>
#include <functional>
#include <memory>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

/// Another way to keep what ops save for backward.
struct SavedTensorHooks {
  /// Turns a tensor that an op saves for backward into anything at all. The tensor has no history.
  std::function<std::any(const Tensor&)> pack;
  /// Gives back a tensor with the same values, each time that backward needs it.
  std::function<Tensor(const std::any&)> unpack;
};

/// While it lives, what this thread's ops save for backward goes through the hooks: to compress it, say, or to move it
/// off an accelerator. The innermost guard wins. The engine cannot notice writes to what has been packed.
class SavedTensorHooksGuard {
 public:
  explicit SavedTensorHooksGuard(SavedTensorHooks hooks);
  SavedTensorHooksGuard(const SavedTensorHooksGuard&) = delete;
  SavedTensorHooksGuard& operator=(const SavedTensorHooksGuard&) = delete;
  ~SavedTensorHooksGuard();

 private:
  std::shared_ptr<const SavedTensorHooks> hooks_;
  const std::shared_ptr<const SavedTensorHooks>* outer_;
};

}  // namespace pullback::autograd
#pragma GCC visibility pop
