#include "pullback/engine/modes.h"

#include "graph/thread_modes.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/saved_tensor_hooks.h"

namespace pullback {

PULLBACK_THREAD_LOCAL ThreadModes modes{};
PULLBACK_THREAD_LOCAL uint64_t node_clock = 0;

bool GradMode::is_enabled() { return modes.grad; }
void GradMode::set_enabled(bool enabled) { modes.grad = enabled; }

InferenceMode::InferenceMode(bool enabled) : grad_mode_(!enabled), outer_(std::exchange(modes.inference, enabled)) {}
InferenceMode::~InferenceMode() { modes.inference = outer_; }
bool InferenceMode::is_enabled() { return modes.inference; }

AutocastGuard::AutocastGuard(ScalarType dtype, bool enabled) : outer_(modes.autocast) {
  PULLBACK_CHECK(!enabled || isReducedFloatingType(dtype), TypeError,
                 "AutocastGuard takes bfloat16 or float16, not {}.", dtype);
  modes.autocast = enabled ? dtype : ScalarType::Undefined;
}
AutocastGuard::~AutocastGuard() { modes.autocast = outer_; }
bool AutocastGuard::is_enabled() { return modes.autocast != ScalarType::Undefined; }

Tensor autocast_down(const Tensor& tensor) {
  const bool cast = AutocastGuard::is_enabled() && tensor.is_floating_point() && tensor.scalar_type() != kDouble;
  return cast ? tensor.to(modes.autocast) : tensor;
}

Tensor autocast_up(const Tensor& tensor) {
  return AutocastGuard::is_enabled() && isReducedFloatingType(tensor.scalar_type()) ? tensor.to(kFloat) : tensor;
}

autograd::SavedTensorHooksGuard::SavedTensorHooksGuard(SavedTensorHooks hooks)
    : hooks_(std::make_shared<const SavedTensorHooks>(std::move(hooks))), outer_(modes.saved_tensor_hooks) {
  PULLBACK_CHECK(hooks_->pack && hooks_->unpack, ValueError, "SavedTensorHooksGuard needs both pack and unpack.");
  note_effect("hooks the saved tensors, as a checkpoint does");
  modes.saved_tensor_hooks = &hooks_;
}
autograd::SavedTensorHooksGuard::~SavedTensorHooksGuard() { modes.saved_tensor_hooks = outer_; }

}  // namespace pullback
