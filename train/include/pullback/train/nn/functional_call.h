#pragma once

/// \file
/// `torch::func::functional_call`.

#include <string>
#include <vector>

#include "pullback/ops/func.h"
#include "pullback/train/nn/module.h"

#pragma GCC visibility push(default)
namespace pullback::func {
namespace detail {

/// With `names` null, `values` stand for all the parameters, in order.
[[gnu::noinline]] variable_list call_with(const nn::Module& module, const std::vector<std::string>* names,
                                          const variable_list& values, FunctionRef<variable_list()> forward);

}  // namespace detail

/// Calls `module.forward(arguments...)` with other tensors in place of its parameters and buffers. `state` is a map or
/// an `OrderedDict` from some of their names, or a list like `parameters()`. Meanwhile no other thread may use the
/// module.
template <class Module, class State, class... Arguments>
[[gnu::always_inline]] inline auto functional_call(Module&& module, const State& state, Arguments&&... arguments) {
  auto& held = [&]() -> auto& {
    if constexpr (std::is_base_of_v<nn::Module, std::decay_t<Module>>)
      return module;
    else
      return const_cast<std::decay_t<decltype(*module)>&>(*module);
  }
  ();
  constexpr bool kIsNamed = requires { state.begin()->first; };
  std::vector<std::string> names;
  if constexpr (kIsNamed)
    for (const auto& item : state) names.push_back(item.first);
  std::optional<std::decay_t<decltype(held.forward(std::forward<Arguments>(arguments)...))>> skeleton;
  const auto forward = [&] {
    return detail::taken_from(held.forward(std::forward<Arguments>(arguments)...), skeleton);
  };
  const variable_list results =
      detail::call_with(held, kIsNamed ? &names : nullptr, detail::tensors_in(state), forward);
  return detail::filled_with(std::move(*skeleton), results);
}

}  // namespace pullback::func
#pragma GCC visibility pop
