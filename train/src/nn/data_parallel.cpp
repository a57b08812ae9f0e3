#include "pullback/train/nn/data_parallel.h"

#include "nn/slots.h"
#include "pullback/allocator/accelerator.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/shapes.h"

namespace pullback::nn {
namespace {

std::vector<Device> default_devices(const Module& module) {
  const std::vector<Tensor> parameters = module.parameters();
  const DeviceType type = parameters.empty() || parameters[0].is_cpu() ? kCUDA : parameters[0].device().type();
  std::vector<Device> devices;
  for (int index = 0; index < device_count(type); ++index) devices.emplace_back(type, index);
  return devices;
}

/// The module that `clone` makes, with each parameter a recorded copy of the original's.
std::shared_ptr<Module> connected(const Module& original, FunctionRef<std::shared_ptr<Module>()> clone) {
  // A clone's `reset` draws weights that are then overwritten. The program's own random stream is kept out of that.
  const GeneratorGuard scratch{Generator()};
  std::shared_ptr<Module> replica = clone();
  if (!GradMode::is_enabled()) return replica;
  const auto copies = replica->named_parameters();
  for (const auto& [name, parameter] : original.named_parameters())
    if (parameter.requires_grad()) copies[name].set_requires_grad(false).copy_(parameter);
  // So is a field that was computed from parameters, such as a transposed weight.
  const auto copied_modules = replica->named_modules();
  for (const auto& [path, module] : original.named_modules())
    for (const detail::Slot& slot : detail::Slots::of(*module))
      if (slot.is_bypassed() && slot.field->requires_grad())
        if (Tensor* copy = detail::Slots::field(*copied_modules[path], slot.name))
          *copy = slot.field->to(copy->device());
  return replica;
}

Tensor run_on(Device device, AnyModule module, const Tensor& input) {
  const DeviceGuard current(device);
  return module.forward(input);
}

/// Runs `replica`, and gives `original` the buffers that this changes.
Tensor run_keeping_buffers(Device device, const AnyModule& replica, const Module& original, const Tensor& input) {
  const auto buffers = replica.ptr()->named_buffers();
  std::vector<int64_t> versions;
  for (const auto& item : buffers) versions.push_back(item->_version());
  Tensor output = run_on(device, replica, input);
  const NoGradGuard no_grad;
  const auto targets = original.named_buffers();
  for (size_t i = 0; i < buffers.size(); ++i)
    if (buffers[i]->_version() != versions[i]) targets[buffers[i].key()].copy_(*buffers[i]);
  return output;
}

}  // namespace

std::shared_ptr<Module> detail::replica_of(const Module& module, Device device) {
  PULLBACK_FORWARD(connected(module, [&] { return module.clone(device); }));
}

// An accelerator's ops return at once, so one thread keeps all the devices busy, and random draws keep their order.
std::vector<Tensor> detail::apply_each(ArrayRef<AnyModule> modules, TensorList inputs, OptionalDevices devices) {
  PULLBACK_ENTRY();
  PULLBACK_CHECK(inputs.size() == modules.size() && (!devices.given() || (*devices).size() == modules.size()),
                 ValueError,
                 "parallel_apply needs an input, and a device if any, for each of its {} modules, but got {} and {}.",
                 modules.size(), inputs.size(), (*devices).size());
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < modules.size(); ++i) {
    const Device device = devices.given() ? (*devices)[i] : inputs[i].device();
    outputs.push_back(run_on(device, modules[i], inputs[i]).to(device));
  }
  return outputs;
}

Tensor detail::split_and_apply(const AnyModule& module, const Tensor& input, OptionalDevices given,
                               std::optional<Device> output_device, int64_t dim) {
  PULLBACK_ENTRY();
  const std::vector<Device> devices = given.given() ? (*given).vec() : default_devices(*module.ptr());
  PULLBACK_CHECK(!devices.empty(), DeviceError,
                 "data_parallel has no device to run on. List some, such as {{\"sim:0\", \"sim:1\"}}.");
  const Device first = devices[0], destination = output_device.value_or(first);
  if (devices.size() == 1) {
    module.ptr()->to(first);
    return run_on(first, module, input.to(first)).to(destination);
  }

  // A small batch may give fewer pieces than there are devices.
  std::vector<Tensor> pieces = input.chunk(std::ssize(devices), dim);
  std::vector<AnyModule> replicas;
  for (size_t i = 0; i < pieces.size(); ++i) {
    connected(*module.ptr(), [&] { return replicas.emplace_back(module.clone(devices[i])).ptr(); });
    pieces[i] = pieces[i].to(devices[i]);
  }
  // The first goes last, since copying its buffers back may wait for its device.
  for (size_t i = 1; i < pieces.size(); ++i) pieces[i] = run_on(devices[i], replicas[i], pieces[i]);
  pieces[0] = run_keeping_buffers(first, replicas[0], *module.ptr(), pieces[0]);
  for (Tensor& piece : pieces) piece = (piece.dim() == 0 ? piece.unsqueeze(0) : piece).to(destination);
  return cat(pieces, dim);
}

}  // namespace pullback::nn
