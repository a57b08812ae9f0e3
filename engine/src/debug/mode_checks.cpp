// Dropout and batch norm in the wrong mode.

#include "debug/mode_checks.h"

#include <algorithm>
#include <unordered_set>

#include "backward/plan.h"
#include "debug/leaf_record.h"
#include "debug/lineage.h"
#include "debug/settings.h"
#include "pullback/core/internal/global_mutex.h"

namespace pullback {

PULLBACK_THREAD_LOCAL mistakes::ModuleModes mistakes::module_modes{};

namespace debug {
namespace {

using mistakes::module_modes;

constexpr const char* kDropsInEvaluation =
    "it drops elements at random, since its module is in training mode, but nothing is recorded and no loss uses the "
    "result. To evaluate, call eval() on the model first.";
constexpr const char* kMeasuresInEvaluation =
    "it uses this batch's statistics and updates its running ones, since its module is in training mode, but nothing "
    "is recorded and no loss uses the result. To evaluate, call eval() on the model first.";
constexpr const char* kOutOfReach =
    "this layer is in training mode, although the one before it is in eval mode: it is registered in no module, so "
    "eval() does not reach it. Pass it to register_module.";
constexpr const char* kIgnoresEval =
    "it drops elements although the model is in eval mode, since a function does not know the mode. Pass it the "
    "module's is_training(), or use an nn::Dropout.";

struct OpenSuspicions {
  std::mutex& mutex = new_global_mutex();
  std::unordered_set<Suspicion*> all;
};

OpenSuspicions& open_suspicions() {
  static OpenSuspicions& made = *new OpenSuspicions;
  return made;
}

// The latest layer that this thread ran in eval mode inside a graph. The node's address may have been reused.
struct IdleLayer {
  CallSite site;
  const autograd::Node* node = nullptr;
  uint64_t sequence_nr = 0;
};
PULLBACK_THREAD_LOCAL IdleLayer idle_layer{};

void note_idle_layer(const Tensor& tensor) {
  const autograd::Node* node = modes.grad ? node_of(tensor) : nullptr;
  if (node) idle_layer = {Place::here().site, node, node->sequence_nr()};
}

// Backward runs forward code again, and a Function's forward is recorded as a whole.
bool is_users_forward() { return !modes.pass && !modes.function_call; }

Ref<Suspicion> suspicion_of(Mistake mistake, const char* text) {
  return mistakes::is_checked(mistake) ? Ref<Suspicion>::adopt(new Suspicion(mistake, text)) : nullptr;
}

// A registered layer that trains among layers that do not was set so on purpose, as for Monte Carlo dropout.
Ref<Suspicion> suspect_evaluation(const char* text) {
  if (modes.grad) return nullptr;
  if (!module_modes.running || module_modes.neighbour != false) return suspicion_of(Mistake::MissingEval, text);
  return caller.module && caller.module->path().empty() ? suspicion_of(Mistake::MissingEval, kOutOfReach) : nullptr;
}

}  // namespace

Suspicion::Suspicion(Mistake mistake, const char* text) : mistake_(mistake), text_(text) {
  const std::lock_guard lock(open_suspicions().mutex);
  open_suspicions().all.insert(this);
}

Suspicion::~Suspicion() {
  {
    const std::lock_guard lock(open_suspicions().mutex);
    open_suspicions().all.erase(this);
  }
  // An exception may have kept the result from its loss.
  if (std::uncaught_exceptions() == 0) close();
}

void Suspicion::close() noexcept try {
  if (open_.exchange(false)) warn_at(place_, mistake_, text_);
} catch (const std::exception&) {
  // Memory ran out.
}

void Suspicion::close_all() noexcept {
  for (;;) {
    Ref<Suspicion> next;
    {
      const std::lock_guard lock(open_suspicions().mutex);
      auto& all = open_suspicions().all;
      if (all.empty()) return;
      if (Suspicion* first = all.extract(all.begin()).value(); first->try_add_owner())
        next = Ref<Suspicion>::adopt(first);
    }
    if (next) next->recorded_ ? next->dismiss() : next->close();
  }
}

// Frozen statistics and a critic in eval mode are sound, and then some other part of the graph is in training mode.
void check_modes(const autograd::Plan& plan) {
  module_modes.latest.reset();
  const IdleLayer layer = std::exchange(idle_layer, {});
  bool is_idle = std::any_of(plan.steps.begin(), plan.steps.end(), [&](const autograd::Plan::Step& step) {
    return step.node == layer.node && step.node->sequence_nr() == layer.sequence_nr;
  });
  const auto for_each_record = [&](auto visit) {
    for (const uint32_t step : plan.order)
      with_leaf(*plan.steps[step].node, [&](const Tensor&, GradState& state) {
        if (state.loop.record) visit(*state.loop.record);
      });
  };
  if (is_idle) for_each_record([&](const LeafRecord& record) { is_idle &= record.trains != true; });
  for_each_record(
      [&](LeafRecord& record) { record.idle_layer = is_idle && record.trains == false ? layer.site : CallSite{}; });
}

}  // namespace debug

namespace mistakes {

using namespace debug;

void note_use(const Tensor& parameter, bool train) {
  if (!parameter.defined() || !impl_of(parameter).is_grad_leaf()) return;
  GradState& state = *impl_of(parameter).grad_state;
  const std::lock_guard lock(state.mutex);
  state.loop.ensure_record().trains = train;
}

void note_dropout(const Tensor& input, bool train) {
  if (!is_users_forward()) return;
  if (train && module_modes.running == false) return warn(Mistake::FunctionalDropout, kIgnoresEval);
  if (!checks(kStacks)) return;
  if (!train) return note_idle_layer(input);
  // `model->forward(x)` is no call of the library's, so the model's mode is known only from its layers'.
  if (!module_modes.running && module_modes.latest == false)
    suspect_running_op(suspicion_of(Mistake::FunctionalDropout, kIgnoresEval));
  else if (module_modes.latest)
    suspect_running_op(suspect_evaluation(kDropsInEvaluation));
}

void note_batch_norm(const Tensor& result, bool train) {
  if (!checks(kStacks) || !is_users_forward()) return;
  const SiteScope site({"batch_norm", caller.site.address});
  if (!train) return note_idle_layer(result);
  Heritage heritage;
  heritage.add(result);
  if (heritage.suspect(suspect_evaluation(kMeasuresInEvaluation)))
    impl_of(result).annotation = heritage.for_result(impl_of(result), caller.site);
}

}  // namespace mistakes
}  // namespace pullback
