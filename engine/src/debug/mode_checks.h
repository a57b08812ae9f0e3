#pragma once

#include <atomic>

#include "debug/mistakes.h"

namespace pullback::autograd {
class Plan;
}

namespace pullback::debug {

// Note [Evaluation is known by where a result goes]
// A GAN's generator and a target network also run in training mode with recording off. What tells an evaluation from
// them is that its result never joins a graph. So a layer only raises a suspicion, which travels with its result and
// with all that is computed from that, and is told if the last of those tensors dies without having cleared it.
class Suspicion : public Counted {
 public:
  Suspicion(Mistake mistake, const char* text);
  ~Suspicion();
  static void destroy(const Suspicion* suspicion) noexcept { delete suspicion; }

  bool is_open() const { return open_.load(std::memory_order_relaxed); }
  void dismiss() { open_.store(false, std::memory_order_relaxed); }
  /// One that was raised while recording needs a backward to clear it.
  void note_joined_graph() {
    if (!recorded_) dismiss();
  }

  /// For the end of anomaly mode, after which results are no longer followed.
  static void close_all() noexcept;

 private:
  void close() noexcept;

  const Mistake mistake_;
  const char* const text_;
  const Place place_ = Place::here();
  const bool recorded_ = GradMode::is_enabled();
  std::atomic<bool> open_{true};
};

/// For a backward that is about to fill the gradients of the plan's leaves.
void check_modes(const autograd::Plan& plan);

}  // namespace pullback::debug
