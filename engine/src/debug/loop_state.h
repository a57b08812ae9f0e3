#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace pullback {

class Storage;
class Tensor;
struct GradState;

namespace debug {

struct LeafRecord;

/// How often optimizers have taken parameters, and have stepped. They order events, and count nothing for the user.
extern std::atomic<uint32_t> adoption_clock, step_clock;

/// What the checks of the training loop know of a leaf, with no mode on. Its GradState's mutex guards it.
struct LoopState {
  /// The way from a step that used a gradient to the certainty that nothing ever clears it.
  enum class Pile : uint8_t {
    None,
    Stepped,    ///< A step has used the gradient.
    AddedTo,    ///< Then a backward added to it.
    Suspected,  ///< Then another step used it. Writes through `data()` are not counted, so now its values are read.
    Confirmed,  ///< Then every backward found it not zero.
    Settled,    ///< It has been told, or it is cleared by uncounted writes.
  };

  LoopState();
  ~LoopState();

  LeafRecord& ensure_record();

  const uint32_t made_at = adoption_clock.load(std::memory_order_relaxed);
  uint32_t adopted_at = 0;  ///< Zero while no optimizer has had it.
  uint32_t filled_at = 0;   ///< On the step clock.
  uint32_t steps = 0;
  const void* stepping_thread = nullptr;
  /// The gradient, as the latest backward or step left it.
  const Storage* grad_storage = nullptr;
  uint32_t grad_version = 0;
  uint8_t idle_steps = 0;  ///< In a row, without a gradient.
  Pile pile = Pile::None;
  bool fresh = false;  ///< Backward has reached it since its last step.
  bool ever_cleared = false;
  bool listed = false;  ///< Among the leaves that take gradients and are in no optimizer.
  /// What anomaly mode adds.
  std::unique_ptr<LeafRecord> record;
};

/// Around the addition of a gradient to `leaf.grad()`, under the mutex.
void before_accumulating(const Tensor& leaf, GradState& state);
void after_accumulating(GradState& state);
/// In anomaly mode, for an in-place op that wrote into a leaf something computed from a gradient.
void note_update_by_hand(const Tensor& leaf);

/// Whether the last write to a defined gradient, since backward's, filled it with zeros.
bool was_zeroed(const GradState& state);

}  // namespace debug
}  // namespace pullback
