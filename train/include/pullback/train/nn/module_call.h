#pragma once

/// \file
/// What happens around a module's `forward`: its hooks run, and errors get its path.

#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/core/module_label.h"
#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

class Module;

namespace detail {

/// One call of a module's `forward`. While it lives, errors and nodes carry the module's path. Of nested calls of one
/// module, such as `operator()` around a library module's `forward`, only the outermost runs the hooks.
class ModuleCall {
 public:
  explicit ModuleCall(Module& module);
  ModuleCall(const ModuleCall&) = delete;
  ~ModuleCall();

  bool is_hooked() const { return hooked_ != nullptr; }
  /// Shows the pre-hooks an argument, which they may replace.
  void add_input(Tensor& input);
  /// The same for an argument that belongs to the caller: `input` is pointed at a stand-in.
  template <class T>
  void add_borrowed_input(T*& input) {
    if constexpr (std::is_same_v<const T, const Tensor>) input = &add_stand_in(*input);
  }
  void run_pre_hooks();

  /// Runs the forward hooks, which may replace the tensors in `result`.
  template <class Result>
  void run_hooks(Result& result) {
    if (!hooked_) return;
    add_outputs(result);
    run_hooks();
  }
  void run_hooks();

 private:
  struct Hooked;

  static void show_parameters(const Module& module, bool nested);
  Tensor& add_stand_in(const Tensor& input);
  void add_outputs(Tensor& output);
  void add_outputs(std::vector<Tensor>& outputs);
  template <class... Parts>
  void add_outputs(std::tuple<Parts...>& parts) {
    std::apply([this](auto&... part) { (this->add_outputs(part), ...); }, parts);
  }
  template <class First, class Second>
  void add_outputs(std::pair<First, Second>& pair) {
    add_outputs(pair.first);
    add_outputs(pair.second);
  }
  template <class Other>
  void add_outputs(Other&) {}

  const ModuleLabel* outer_;
  std::optional<bool> outer_trains_;
  Hooked* hooked_ = nullptr;
};

/// `callee.forward(*arguments...)` as a ModuleCall.
template <class Impl, class... Arguments>
[[gnu::always_inline]] inline decltype(auto) call_forward(Impl& callee,
                                                          std::remove_reference_t<Arguments>*... arguments) {
  using Result = decltype(callee.forward(static_cast<Arguments&&>(*arguments)...));
  ModuleCall call(callee);
  if (call.is_hooked()) {
    (call.add_borrowed_input(arguments), ...);
    call.run_pre_hooks();
  }
  if constexpr (std::is_void_v<Result>) {
    callee.forward(static_cast<Arguments&&>(*arguments)...);
    call.run_hooks();
  } else {
    Result result = callee.forward(static_cast<Arguments&&>(*arguments)...);
    call.run_hooks(result);
    return result;
  }
}

}  // namespace detail
}  // namespace pullback::nn
#pragma GCC visibility pop
