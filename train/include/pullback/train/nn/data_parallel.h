#pragma once

/// \file
/// One batch, split over several devices. A module here is a holder or a `shared_ptr`, and must be Cloneable.

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "pullback/train/nn/any_module.h"

#pragma GCC visibility push(default)
namespace pullback::nn {
namespace detail {

/// A parameter: devices that may be left out.
class OptionalDevices {
 public:
  OptionalDevices(std::nullopt_t = std::nullopt) {}
  OptionalDevices(const std::initializer_list<Device>& devices) : list_(devices), given_(true) {}
  OptionalDevices(const std::vector<Device>& devices) : list_(devices), given_(true) {}
  template <class List>
  OptionalDevices(const std::optional<List>& devices) : given_(devices.has_value()) {
    if (devices) list_ = *devices;
  }

  bool given() const { return given_; }
  ArrayRef<Device> operator*() const { return list_; }

 private:
  ArrayRef<Device> list_;
  bool given_ = false;
};

std::shared_ptr<Module> replica_of(const Module& module, Device device);
std::vector<Tensor> apply_each(ArrayRef<AnyModule> modules, TensorList inputs, OptionalDevices devices);
Tensor split_and_apply(const AnyModule& module, const Tensor& input, OptionalDevices devices,
                       std::optional<Device> output_device, int64_t dim);

}  // namespace detail

namespace parallel {

/// A clone for each device, whose parameters pass their gradients on to the original's.
template <class T>
[[gnu::always_inline]] inline std::vector<std::shared_ptr<T>> replicate(const std::shared_ptr<T>& module,
                                                                        const std::vector<Device>& devices) {
  std::vector<std::shared_ptr<T>> replicas;
  for (const Device device : devices) {
    const std::shared_ptr<Module> replica = detail::replica_of(*module, device);
    replicas.emplace_back(replica, &detail::module_as<T>(*replica));
  }
  return replicas;
}
template <class T>
[[gnu::always_inline]] inline std::vector<ModuleHolder<T>> replicate(const ModuleHolder<T>& module,
                                                                     const std::vector<Device>& devices) {
  const std::vector<std::shared_ptr<T>> replicas = replicate(module.ptr(), devices);
  return {replicas.begin(), replicas.end()};
}

/// Runs each module on its input, and moves the result to its device, or to its input's.
template <class T>
[[gnu::always_inline]] inline std::vector<Tensor> parallel_apply(const std::vector<T>& modules,
                                                                 const std::vector<Tensor>& inputs,
                                                                 detail::OptionalDevices devices = {}) {
  return detail::apply_each(std::vector<AnyModule>(modules.begin(), modules.end()), inputs, devices);
}

/// Splits `input` along `dim`, runs a replica on each piece, and joins the results on `output_device`, or on the first
/// device. The first replica's changes to buffers are kept. Without `devices`, it uses every device of the module's
/// type, or every GPU for a module on the CPU. With one device it moves the module there and clones nothing.
template <class T>
[[gnu::always_inline]] inline Tensor data_parallel(const T& module, const Tensor& input,
                                                   detail::OptionalDevices devices = {},
                                                   std::optional<Device> output_device = std::nullopt,
                                                   int64_t dim = 0) {
  return detail::split_and_apply(AnyModule(module), input, devices, output_device, dim);
}

}  // namespace parallel
}  // namespace pullback::nn
#pragma GCC visibility pop
