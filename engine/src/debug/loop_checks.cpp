// The order of zero_grad, backward and step, and the parameters that no step reaches. While all is well, each backward
// and each step costs a few loads and stores for a parameter.

#include <algorithm>

#include "debug/elements.h"
#include "debug/growth.h"
#include "debug/leaf_record.h"
#include "debug/op_facts.h"
#include "debug/report.h"
#include "graph/thread_modes.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/stack.h"
#include "pullback/engine/internal/leaf_grads.h"
#include "pullback/engine/internal/tracer.h"

namespace pullback {
namespace debug {

constinit std::atomic<uint32_t> adoption_clock{0}, step_clock{0};

LoopState::LoopState() = default;
LoopState::~LoopState() = default;

LeafRecord& LoopState::ensure_record() {
  if (!record) record = std::make_unique<LeafRecord>();
  return *record;
}

namespace {

using Pile = LoopState::Pile;

// How many steps must pass a parameter over before that is told.
constexpr uint32_t kPatience = 3;

// A capture would give up at a read on the host.
bool may_read() { return !innermost_tracer; }

bool is_as_left(const GradState& state) {
  if (!state.grad.defined()) return false;
  const Storage& storage = *impl_of(state.grad).storage;
  return &storage == state.loop.grad_storage && storage.version() == state.loop.grad_version;
}

void note_as_left(GradState& state) {
  const Storage* storage = state.grad.defined() ? impl_of(state.grad).storage.get() : nullptr;
  state.loop.grad_storage = storage;
  state.loop.grad_version = storage ? storage->version() : 0;
}

// Clipping and unscaling change a gradient, and keep what has piled up in it.
bool was_replaced(const GradState& state) {
  if (is_as_left(state)) return false;
  if (!state.grad.defined() || &sparse::stored_values(state.grad).storage() != state.loop.grad_storage) return true;
  const OpFacts write(sparse::stored_values(state.grad).storage().last_write().op);
  return write.has(OpNotes::kOverwrites) || write.has(OpNotes::kZeros);
}

// For a step that is about to use the gradient. True, once, if nothing ever clears it.
bool is_piling_up(GradState& state, bool replaced) {
  LoopState& loop = state.loop;
  // Threads that share parameters step between one another's zero_grad and backward.
  const bool continues = std::exchange(loop.stepping_thread, &modes) == &modes && !replaced;
  note_as_left(state);
  if (loop.pile == Pile::Settled) return false;
  if (loop.pile == Pile::Confirmed && continues) return loop.pile = Pile::Settled, true;
  const bool again = continues && (loop.pile == Pile::AddedTo || loop.pile == Pile::Suspected);
  loop.pile = again && mistakes::is_checked(Mistake::MissingZeroGrad) ? Pile::Suspected : Pile::Stepped;
  return false;
}

// A leaf that has taken gradients more than once, and is in no optimizer.
struct Outsider {
  Ref<autograd::GradSink> sink;
  uint32_t weight_version, listed_at;
};

class Outsiders {
 public:
  void add(Outsider outsider) {
    const std::lock_guard lock(mutex_);
    if (all_.size() == all_.capacity()) {
      std::erase_if(all_, [](const Outsider& known) { return known.sink->use_count() == 1; });
      all_.reserve(2 * all_.size());
    }
    all_.push_back(std::move(outsider));
  }

  /// Visits those that still take gradients and that nothing has changed. One for which `judge` returns true, or that
  /// can never be visited again, is forgotten.
  void judge(FunctionRef<bool(const Tensor& leaf, GradState& state, uint32_t steps)> judge) {
    std::vector<Outsider> waiting;
    {
      const std::lock_guard lock(mutex_);
      waiting.swap(all_);
    }
    const uint32_t now = step_clock;
    for (Outsider& outsider : waiting) {
      const Tensor leaf = outsider.sink->tensor();
      if (!leaf.defined() || leaf.storage().version() != outsider.weight_version) continue;
      GradState& state = *impl_of(leaf).grad_state;
      const std::lock_guard lock(state.mutex);
      if (state.loop.adopted_at) continue;
      if (now - state.loop.filled_at > kPatience || !judge(leaf, state, now - outsider.listed_at))
        add(std::move(outsider));
    }
  }

 private:
  std::mutex& mutex_ = new_global_mutex();
  std::vector<Outsider> all_;
};

Outsiders& outsiders() {
  static Outsiders& made = *new Outsiders;
  return made;
}

CallSite birth_of(const Tensor& leaf) { return impl_of(leaf).grad_state->accumulator->site(); }

// A parameter that gets no gradient may just be unused. It has been replaced if a newer leaf takes gradients in vain,
// and has its shape or is the only one of the two that the program can still reach.
void check_replaced(TensorList idle) {
  outsiders().judge([&](const Tensor& heir, GradState& state, uint32_t) {
    const auto held = std::find_if(idle.begin(), idle.end(), [&](const Tensor& parameter) {
      constexpr size_t kOptimizersAndOurs = 2;
      return state.loop.made_at >= impl_of(parameter).grad_state->loop.adopted_at &&
             (parameter.sizes() == heir.sizes() || parameter.use_count() == kOptimizersAndOurs);
    });
    if (held == idle.end()) return false;
    mistakes::warn(Mistake::ReplacedParameter,
                   message("the optimizer holds a {} parameter from {} that gets no gradient, while a newer one from "
                           "{} gets gradients and is in no optimizer. Make the optimizer after replacing parameters, "
                           "or give it the new ones with add_param_group.",
                           *held, birth_of(*held), birth_of(heir)));
    return true;
  });
}

// `model->forward(x)` is no call of the library's, so only the stack shows that a module ran inside another.
bool is_called_from_forward(CallSite site) {
  const std::vector<SourceLine> lines = source_lines(site.address);
  return std::any_of(lines.begin(), lines.end(), [](const SourceLine& line) {
    return line.function == "forward" || line.function.ends_with("::forward");
  });
}

void check_unregistered() {
  outsiders().judge([](const Tensor& leaf, GradState& state, uint32_t steps) {
    LeafRecord* record = state.loop.record.get();
    if (!record || !record->unregistered || state.loop.ever_cleared || steps < kPatience) return false;
    if (std::exchange(record->is_judged, true)) return false;
    if (record->is_part_of_network || is_called_from_forward(record->unregistered->site))
      warn_at(*record->unregistered, Mistake::UnregisteredLayer,
              message("this layer, made at {}, takes gradients, but it is registered in no module and is in no "
                      "optimizer, so it never learns. Pass it to register_module or to an optimizer; to freeze it, "
                      "call requires_grad_(false) on its parameters.",
                      birth_of(leaf)));
    return false;
  });
}

}  // namespace

bool was_zeroed(const GradState& state) {
  return state.filled_by && !is_as_left(state) &&
         OpFacts(sparse::stored_values(state.grad).storage().last_write().op).has(OpNotes::kZeros);
}

void before_accumulating(const Tensor& leaf, GradState& state) {
  LoopState& loop = state.loop;
  if (!state.filled_by) return;
  if (!is_as_left(state)) {
    loop.ever_cleared = true;
    if (loop.pile != Pile::Settled) loop.pile = Pile::None;
  } else if (loop.pile == Pile::Stepped) {
    loop.pile = Pile::AddedTo;
  } else if ((loop.pile == Pile::Suspected || loop.pile == Pile::Confirmed) && may_read()) {
    loop.pile = largest_magnitude(raw(sparse::stored_values(state.grad))) == 0 ? Pile::Settled : Pile::Confirmed;
  }
  if (loop.adopted_at || loop.listed || (!loop.made_at && !loop.record)) return;
  outsiders().add({state.sink, leaf.storage().version(), step_clock});
  loop.listed = true;
}

void note_update_by_hand(const Tensor& leaf) {
  GradState& state = *impl_of(leaf).grad_state;
  const std::lock_guard lock(state.mutex);
  if (state.loop.steps == 0 && is_piling_up(state, was_replaced(state)))
    mistakes::warn(
        Mistake::MissingZeroGrad,
        message("the gradient of this {} parameter was not cleared between its last three updates, so the backward at "
                "{} adds to one that has been applied already. Call grad().zero_() after each update.",
                leaf, CallSite{nullptr, state.filled_by}));
}

void after_accumulating(GradState& state) {
  note_as_left(state);
  state.loop.fresh = true;
  state.loop.filled_at = step_clock.load(std::memory_order_relaxed);
}

}  // namespace debug

namespace mistakes {

using namespace debug;

void note_optimized(TensorList parameters) {
  const uint32_t now = ++adoption_clock;
  for (const Tensor& parameter : parameters) {
    GradState* state = impl_of(parameter).grad_state.get();
    if (!state) continue;
    const std::lock_guard lock(state->mutex);
    state->loop.adopted_at = now;
  }
}

void note_unregistered(const Tensor& parameter, const char* type, bool certain) {
  if (!parameter.defined() || !impl_of(parameter).is_grad_leaf()) return;
  GradState& state = *impl_of(parameter).grad_state;
  const std::lock_guard lock(state.mutex);
  if (state.loop.adopted_at) return;
  LeafRecord& record = state.loop.ensure_record();
  if (record.unregistered) return;
  record.unregistered = Place::here(type);
  record.is_part_of_network = certain;
}

void StepCheck::add(const Tensor& parameter, double rate) {
  GradState* const known = parameter.defined() ? impl_of(parameter).grad_state.get() : nullptr;
  if (!known) return;
  GradState& state = *known;
  LoopState& loop = state.loop;
  const std::lock_guard lock(state.mutex);
  if (!loop.adopted_at) loop.adopted_at = ++adoption_clock;  // The groups can be edited through their accessors.
  const bool fresh = std::exchange(loop.fresh, false);
  const bool replaced = was_replaced(state);
  const bool empty = !state.grad.defined() || (replaced && was_zeroed(state));
  ++count_;
  ++loop.steps;
  live_ += !empty;

  if (fresh && empty && !zeroed_.defined()) {
    zeroed_ = parameter;
    zeroed_at_ = state.grad.defined() ? sparse::stored_values(state.grad).storage().last_write()
                                      : CallSite{nullptr, state.changed_by};
    filled_at_ = {nullptr, state.filled_by};
  }

  if (fresh || (!empty && !is_as_left(state)) || !impl_of(parameter).is_grad_leaf())
    loop.idle_steps = 0;
  else if (loop.idle_steps < kPatience && ++loop.idle_steps == kPatience)
    idle_.push_back(parameter);

  if (is_piling_up(state, replaced)) ++piled_, filled_at_ = {nullptr, state.filled_by};

  if (!watched_ || empty) return;
  trained_.push_back(parameter);
  rate_ = std::max(rate_, rate);
  if (const CallSite layer = loop.record ? std::exchange(loop.record->idle_layer, {}) : CallSite{}; layer.op)
    warn(Mistake::MissingTrain,
         message("this step trains a network that is wholly in eval mode, so {} runs as it would for evaluation. Call "
                 "train() on the model before training, and again after each evaluation.",
                 title_of(layer)));
}

bool StepCheck::finish() {
  // Steps on several threads may lose a tick, which only delays a warning.
  step_clock.store(step_clock.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (piled_ > 0)
    warn(Mistake::MissingZeroGrad,
         message("the gradients of {} of the {} parameters were not cleared between the last three steps, so the "
                 "backward at {} adds to ones that have been applied already. Call zero_grad() after each step.",
                 piled_, count_, filled_at_));
  if (!idle_.empty() && is_checked(Mistake::ReplacedParameter)) check_replaced(idle_);
  if (watched_ && is_checked(Mistake::UnregisteredLayer)) check_unregistered();
  if (!trained_.empty()) note_step(trained_, rate_);

  if (live_ > 0 || !zeroed_.defined()) return false;
  // Zeros may have been written over through a pointer.
  const Tensor zeros = sparse::stored_values(grad_of(zeroed_));
  if (is_checked(Mistake::EarlyZeroGrad) && (!zeros.defined() || (may_read() && largest_magnitude(raw(zeros)) == 0)))
    warn(Mistake::EarlyZeroGrad,
         message("the gradients from the backward at {} were cleared at {}, before this step could use them. Call "
                 "zero_grad() before backward, or after the step.",
                 filled_at_, zeroed_at_));
  return true;
}

}  // namespace mistakes
}  // namespace pullback
