#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "io/spill.h"
#include "pullback/engine/tensor.h"

namespace pullback::serialize::detail {

/// What a load has changed, so that a failure can put it back.
class Rollback {
 public:
  Rollback();
  Rollback(const Rollback&) = delete;
  ~Rollback();

  /// This thread's innermost, or null.
  static Rollback* current();

  /// Before `tensor` is given other memory. It copies nothing.
  void keep_memory(const Tensor& tensor);
  /// Before the memory of `tensor` is overwritten. It copies the elements to the CPU.
  void keep_values(const Tensor& tensor);
  /// The same, once, for tensors that should not be in memory twice. False if no disk has room for them.
  bool spill_values(const std::vector<Tensor>& tensors);
  /// For what is not a tensor. Actions run in the order of their addition, and find the tensors restored.
  void add_action(std::function<void()> undo);

  /// A step that fails is a warning, so that the others run and the load's own error is the one thrown.
  void run();

 private:
  struct Memory {
    Tensor tensor, data, grad;
  };
  struct Values {
    Tensor place, copy;
  };

  void restore_tensors() const;

  Rollback* outer_;
  std::map<const void*, Memory> memory_;
  std::map<std::tuple<const void*, int64_t, size_t>, Values> values_;  // By address, span and bytes.
  std::unique_ptr<Spill> spill_;
  std::vector<std::function<void()>> actions_;
};

}  // namespace pullback::serialize::detail
