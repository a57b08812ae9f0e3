#include "pullback/engine/modes.h"

#include <bit>

#include "graph/thread_modes.h"
#include "pullback/engine/internal/mistakes.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/saved_tensor_hooks.h"

namespace pullback {
namespace {
// What `set_autocast_enabled` turns on.
PULLBACK_THREAD_LOCAL detail::AutocastDtypes chosen_dtypes{};

// This thread's latest call that turned autocast on.
struct AutocastStart {
  ScalarType dtype = ScalarType::Undefined;
  const void* address = nullptr;
};
PULLBACK_THREAD_LOCAL AutocastStart latest_autocast{};
}  // namespace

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
  if (enabled) latest_autocast = {dtype, __builtin_return_address(0)};
  modes.autocast = enabled ? dtype : ScalarType::Undefined;
}
AutocastGuard::~AutocastGuard() { modes.autocast = outer_; }
bool AutocastGuard::is_enabled() {
  return std::bit_cast<uint32_t>(modes.autocast) != std::bit_cast<uint32_t>(detail::AutocastDtypes());
}

bool autocast::is_autocast_enabled(DeviceType type) { return modes.autocast[type] != ScalarType::Undefined; }

void autocast::set_autocast_enabled(DeviceType type, bool enabled) {
  modes.autocast[type] = enabled ? get_autocast_dtype(type) : ScalarType::Undefined;
  if (enabled) latest_autocast = {modes.autocast[type], __builtin_return_address(0)};
}

ScalarType autocast::get_autocast_dtype(DeviceType type) {
  if (is_autocast_enabled(type)) return modes.autocast[type];
  if (chosen_dtypes[type] != ScalarType::Undefined) return chosen_dtypes[type];
  return type == kCPU ? kBFloat16 : kHalf;
}

void autocast::set_autocast_dtype(DeviceType type, ScalarType dtype) {
  PULLBACK_OP("set_autocast_dtype");
  PULLBACK_CHECK(isReducedFloatingType(dtype) || dtype == kFloat, TypeError,
                 "it takes bfloat16, float16 or float32, not {}.", dtype);
  chosen_dtypes[type] = dtype;
  if (is_autocast_enabled(type)) modes.autocast[type] = dtype;
}

bool is_autocast(const Tensor& tensor) {
  return tensor.is_floating_point() && tensor.scalar_type() != kDouble &&
         autocast::is_autocast_enabled(tensor.device().type());
}

std::string mistakes::autocast_hint(ScalarType a, ScalarType b) {
  const auto [dtype, address] = latest_autocast;
  if (!address || (a != dtype && b != dtype)) return "";
  return message(
      " The {} one may come from autocast, which was turned on at {} and does not cast for this op. Run the op under "
      "autocast too, or convert that result with `.to(kFloat)`.",
      dtype, CallSite{nullptr, address});
}

Tensor autocast_down(const Tensor& tensor) {
  return is_autocast(tensor) ? tensor.to(modes.autocast[tensor.device().type()]) : tensor;
}

Tensor autocast_up(const Tensor& tensor) {
  return isReducedFloatingType(tensor.scalar_type()) && is_autocast(tensor) ? tensor.to(kFloat) : tensor;
}

autograd::SavedTensorHooksGuard::SavedTensorHooksGuard(SavedTensorHooks hooks)
    : hooks_(std::make_shared<const SavedTensorHooks>(std::move(hooks))), outer_(modes.saved_tensor_hooks) {
  PULLBACK_CHECK(hooks_->pack && hooks_->unpack, ValueError, "SavedTensorHooksGuard needs both pack and unpack.");
  note_effect("hooks the saved tensors, as a checkpoint does");
  modes.saved_tensor_hooks = &hooks_;
}
autograd::SavedTensorHooksGuard::~SavedTensorHooksGuard() { modes.saved_tensor_hooks = outer_; }

}  // namespace pullback
