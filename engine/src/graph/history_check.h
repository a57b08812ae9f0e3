#pragma once

#include <span>
#include <vector>

#include "graph/thread_modes.h"
#include "pullback/engine/node.h"

namespace pullback::autograd {

/// Lives around a custom Function's backward. Under `create_graph`, a gradient that comes back without history is taken
/// for a constant, so the next derivative would lack a term unless it is one.
class HistoryCheck {
 public:
  HistoryCheck(const Node& function, TensorList grads);

  /// Gives each result that should have had a history one that throws. In anomaly mode, one whose history lacks a part
  /// gets one that warns.
  void guard(std::span<Tensor> results) const;

  /// `data_ptr` tells of each call, since what is computed through a pointer has no history.
  static void note_pointer(const Tensor& tensor) {
    if (running_) [[unlikely]]
      running_->note(tensor);
  }

 private:
  void note(const Tensor& tensor);
  bool has_lost_history(const Tensor& result) const;

  static PULLBACK_THREAD_LOCAL HistoryCheck* running_;

  const Node& function_;
  const bool creates_graph_ = modes.grad;
  const Setting<HistoryCheck*> as_running_{running_, creates_graph_ ? this : nullptr};
  std::vector<Edge> incoming_;
  bool took_pointer_ = false, read_past_history_ = false;
};

}  // namespace pullback::autograd
