#include "nn/conversion.h"

#include "nn/slots.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/engine/modes.h"

namespace pullback::nn::detail {
namespace {

thread_local Conversion* running_conversion = nullptr;

}  // namespace

void Conversion::run(FunctionRef<void()> convert_all) {
  if (running_conversion) return convert_all();
  Conversion conversion;
  running_conversion = &conversion;
  try {
    convert_all();
  } catch (...) {
    running_conversion = nullptr;
    conversion.undo();
    throw;
  }
  running_conversion = nullptr;
}

void Conversion::convert(const Tensor& tensor, Device device, ScalarType dtype, bool non_blocking) {
  device = resolve(device);
  if (device == tensor.device() && dtype == tensor.scalar_type()) return;
  const auto move = [&] { move_data(tensor, tensor.to(device, dtype, non_blocking), non_blocking); };
  // Keeping both would raise the host's peak, and a host that is full kills rather than refuses.
  if (device.is_cpu() && tensor.is_cpu()) return move();

  Earlier earlier{tensor, tensor.detach(), tensor.is_leaf() ? tensor.grad() : Tensor(), tensor.device()};
  try {
    move();
  } catch (const OutOfMemoryError&) {
    if (!running_conversion->make_room_on(device)) throw;
    move();
  }
  running_conversion->earlier_.push_back(std::move(earlier));
}

// What is kept for undoing must not be why a change of dtype fails, so it goes to the host.
bool Conversion::make_room_on(Device device) {
  bool has_moved = false;
  for (Earlier& earlier : earlier_) {
    if (device.is_cpu() || earlier.data.device() != device) continue;
    earlier.data = earlier.data.cpu();
    if (earlier.grad.defined()) earlier.grad = earlier.grad.cpu();
    has_moved = true;
  }
  return has_moved;
}

// All the new memory is freed before any that was given up is asked for again.
void Conversion::undo() {
  const NoGradGuard no_grad;
  for (size_t index = earlier_.size(); index-- > 0;) {
    const Earlier& earlier = earlier_[index];
    earlier.tensor.set_data(earlier.data);
    if (earlier.grad.defined()) earlier.tensor.mutable_grad() = earlier.grad;
  }
  for (size_t index = earlier_.size(); index-- > 0;)
    move_data(earlier_[index].tensor, earlier_[index].tensor.to(earlier_[index].home));
}

}  // namespace pullback::nn::detail
