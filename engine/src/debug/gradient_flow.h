#pragma once

#include <mutex>

#include "backward/plan.h"
#include "debug/leaf_record.h"

namespace pullback::debug {

/// The size of the gradients along one backward pass, and where they vanish.
class GradientFlow {
 public:
  /// The largest of the gradients that reach a step.
  struct Arrival {
    double largest = -1;
    uint32_t sender = 0;  ///< Its rank, which breaks ties in the same way on any number of threads.
    std::optional<Vanishing> vanishing;
  };

  explicit GradientFlow(const autograd::Plan& plan) : plan_(plan), arrivals_(plan.steps.size()) {}

  /// Notes what a step sends along an edge. `grads` are its own incoming ones, unless its formula has consumed them.
  void send(uint32_t step, size_t edge, double largest, TensorList grads);
  /// For a step that is running, and so has had all that it will get.
  const Arrival& arrival_at(uint32_t step) const { return arrivals_[step]; }

 private:
  std::optional<Vanishing> vanishing_at(uint32_t step, double largest, TensorList grads) const;

  const autograd::Plan& plan_;
  std::mutex mutex_;
  std::vector<Arrival> arrivals_;
};

}  // namespace pullback::debug
