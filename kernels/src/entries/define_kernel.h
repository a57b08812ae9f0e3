#pragma once

#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "pullback/kernels/internal/dispatch.h"

/// Defines a kernel, in its namespace, from the function that computes it on the CPU.
#define PULLBACK_KERNEL(name, ...) \
  constinit decltype(name) name { #name, dispatch_slowly, __VA_ARGS__ }

namespace pullback::kernels {

/// What a queued call holds of an argument. Whatever points into the caller's stack specialises this.
template <class T>
struct Kept {
  using Type = T;
};

[[noreturn]] void fail_without_cuda_kernel(const char* name);

/// Queues `work` on the current stream of a `sim` device. `updates` says that it changes an operand in place.
void queue_on_sim(Device device, bool updates, FunctionRef<std::function<void()>()> make_work,
                  FunctionRef<void()> work_now);
void wait_for_sim(Device device);

/// Shows a call to the thread's observer, which does not see the calls within it.
void show_to_observer(const KernelCall& call, FunctionRef<void()> run);

template <class Result, class... Parameters>
Result dispatch_slowly(const Kernel<Result(Parameters...)>& kernel, const Passed<Parameters>&... arguments) {
  const auto for_each_operand = [&](auto visit) { (Parameter<Parameters>::for_each_operand(arguments, visit), ...); };
  if (KernelObserver::innermost) {
    std::vector<KernelCall::Use> operands;
    for_each_operand([&](const View& view, Role role) { view ? operands.push_back({&view, role}) : void(); });
    if constexpr (std::is_void_v<Result>) {
      return show_to_observer({kernel.name, operands}, [&] { kernel(arguments...); });
    } else {
      Result result{};
      show_to_observer({kernel.name, operands}, [&] { result = kernel(arguments...); });
      return result;
    }
  }

  const Device device = device_of<Parameters...>(arguments...);
  if (kernel.serves_all_devices) return kernel.cpu(arguments...);
  if (!kernel.runs_on(device)) fail_without_cuda_kernel(kernel.name);
  if (device.is_cuda()) return kernel.cuda(arguments...);
  if constexpr (std::is_void_v<Result>) {
    bool updates = false;
    const View* out = nullptr;
    for_each_operand([&](const View& view, Role role) {
      if (!view) return;
      if (role == Role::Written) out = &view;
      updates |= role == Role::Both || (role == Role::Read && out && overwrites_numbers(*out, view));
    });
    const auto make_work = [&]() -> std::function<void()> {
      using Copies = std::tuple<typename Kept<std::decay_t<Passed<Parameters>>>::Type...>;
      return [function = kernel.cpu, copies = Copies(arguments...)] { std::apply(function, copies); };
    };
    queue_on_sim(device, updates, make_work, [&] { kernel.cpu(arguments...); });
  } else {
    wait_for_sim(device);
    return kernel.cpu(arguments...);
  }
}

}  // namespace pullback::kernels
