#pragma once

#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "pullback/core/internal/pool.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/kept_call.h"

/// Defines a kernel, in its namespace, from the function that computes it on the CPU.
#define PULLBACK_KERNEL(name, ...) \
  constinit decltype(name) name { #name, dispatch_slowly, __VA_ARGS__ }

namespace pullback::kernels {

template <class... Parameters>
class KeptCallOf final : public KeptCall {
 public:
  using Called = Kernel<void(Parameters...)>;
  using Given = std::tuple<const Called&, const Passed<Parameters>&...>;

  KeptCallOf(const Called& called, const Passed<Parameters>&... given) : KeptCall(&called), arguments_(given...) {}

  /// For `KernelCall::copy`.
  static std::unique_ptr<KeptCall> copy(const void* given) {
    return std::apply([](const auto&... each) { return std::unique_ptr<KeptCall>(new KeptCallOf(each...)); },
                      *static_cast<const Given*>(given));
  }

  void dispatch() const override { std::apply(called(), arguments_); }
  void run_on_host() const override { std::apply(called().cpu, arguments_); }
  std::unique_ptr<KeptCall> clone() const override { return std::unique_ptr<KeptCall>(new KeptCallOf(*this)); }

  bool has_settings_of(const KeptCall& other) const override {
    const auto& theirs = static_cast<const KeptCallOf&>(other).arguments_;
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return (same_setting(std::get<I>(arguments_), std::get<I>(theirs)) && ...);
    }
    (std::index_sequence_for<Parameters...>());
  }

  void for_each_operand(FunctionRef<void(View&, Role)> visit) override {
    const auto if_present = [&](const View& view, Role role) { view ? visit(const_cast<View&>(view), role) : void(); };
    std::apply([&](const auto&... each) { (Parameter<Parameters>::for_each_operand(each, if_present), ...); },
               arguments_);
  }

  PhiloxState* philox_state() override {
    PhiloxState* found = nullptr;
    std::apply([&](auto&... each) { static_cast<void>(((found = philox_state_in(each)) || ...)); }, arguments_);
    return found;
  }

 private:
  const Called& called() const { return *static_cast<const Called*>(kernel); }
  void* arguments() override { return &arguments_; }

  KeptArguments<Parameters...> arguments_;
};

[[noreturn]] void fail_without_cuda_kernel(const char* name);

/// Queues a call on the current stream of a `sim` device.
void queue_on_sim(Device device, const KernelCall& call, FunctionRef<void()> run_now);
void wait_for_sim(Device device);

using Uses = pool::Vector<KernelCall::Use>;

/// Shows a call, with the operands that `list` gives it, to the thread's observer.
void show_to_observer(KernelCall call, FunctionRef<void(Uses&)> list, FunctionRef<void()> run);

template <class Result, class... Parameters>
Result dispatch_slowly(const Kernel<Result(Parameters...)>& kernel, const Passed<Parameters>&... arguments) {
  const Geometry* first = first_geometry<Parameters...>(arguments...);
  if (first && isComplexType(first->dtype())) {
    if (!kernel.complex) throw_unsupported_dtype(first->dtype());
    return kernel.complex(arguments...);
  }
  const Device device = first ? first->device() : kCPU;
  if (!KernelObserver::innermost) {
    if (kernel.serves_all_devices) return kernel.cpu(arguments...);
    if (!kernel.runs_on(device)) fail_without_cuda_kernel(kernel.name);
    if (device.is_cuda()) return kernel.cuda(arguments...);
  }
  const auto list_operands = [&](Uses& uses) {
    const auto add = [&](const View& view, Role role) { view ? uses.push_back({&view, role}) : void(); };
    (Parameter<Parameters>::for_each_operand(arguments, add), ...);
  };
  if constexpr (std::is_void_v<Result>) {
    const typename KeptCallOf<Parameters...>::Given given(kernel, arguments...);
    const KernelCall call{&kernel, kernel.name, {}, KeptCallOf<Parameters...>::copy, &given};
    if (KernelObserver::innermost) return show_to_observer(call, list_operands, [&] { kernel(arguments...); });
    queue_on_sim(device, call, [&] { kernel.cpu(arguments...); });
  } else if (KernelObserver::innermost) {
    Result result{};
    show_to_observer({&kernel, kernel.name, {}, nullptr, nullptr}, list_operands,
                     [&] { result = kernel(arguments...); });
    return result;
  } else {
    wait_for_sim(device);
    return kernel.cpu(arguments...);
  }
}

}  // namespace pullback::kernels
