#pragma once

/// \file
/// `TensorFunction`, the form in which gradcheck and the functional derivatives take a function.

#include <cstddef>
#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::detail {

// nvcc cannot expand a pack over an alias that ignores its parameter.
template <size_t kPosition>
using TensorArgument = std::enable_if_t<kPosition + 1 != 0, const Tensor&>;

inline constexpr size_t kMaxTensorArguments = 12;

/// The fewest tensors that `Callable` takes as separate arguments, or zero if no count fits.
template <class Callable, size_t... I>
constexpr size_t tensor_arity(std::index_sequence<I...>) {
  if constexpr (sizeof...(I) > kMaxTensorArguments)
    return 0;
  else if constexpr (std::is_invocable_v<Callable&, TensorArgument<I>...>)
    return sizeof...(I);
  else
    return tensor_arity<Callable>(std::make_index_sequence<sizeof...(I) + 1>());
}

template <class Callable>
concept TakesTensorList = std::is_invocable_v<Callable&, const autograd::variable_list&>;
template <class Callable>
concept TakesTensors = TakesTensorList<Callable> || tensor_arity<Callable>(std::index_sequence<0>())
!= 0;

inline autograd::variable_list as_list(Tensor tensor) { return {std::move(tensor)}; }
inline autograd::variable_list as_list(autograd::variable_list list) { return list; }
template <class... Tensors>
autograd::variable_list as_list(const std::tuple<Tensors...>& tuple) {
  return std::apply([](const auto&... tensors) { return autograd::variable_list{tensors...}; }, tuple);
}

void check_arity(size_t parameters, size_t inputs);

template <class Callable, size_t... I>
autograd::variable_list call_with_each(Callable& callable, const autograd::variable_list& inputs,
                                       std::index_sequence<I...>) {
  check_arity(sizeof...(I), inputs.size());
  return as_list(callable(inputs[I]...));
}

}  // namespace pullback::detail

namespace pullback::autograd {

/// Any function of tensors. It takes them one by one or as a `variable_list`, which is what a generic lambda gets, and
/// returns a tensor, a tuple of tensors or a `variable_list`.
class TensorFunction {
 public:
  template <class Callable>
  requires(!std::is_same_v<Callable, TensorFunction>) && pullback::detail::TakesTensors<Callable> TensorFunction(
                                                             Callable callable)
      : call_(adapt(std::move(callable))) {}

  variable_list operator()(const variable_list& inputs) const { return call_(inputs); }

 private:
  template <class Callable>
  static auto adapt(Callable callable) {
    return [callable = std::move(callable)](const variable_list& inputs) mutable {
      using namespace pullback::detail;
      if constexpr (TakesTensorList<Callable>)
        return as_list(callable(inputs));
      else
        return call_with_each(callable, inputs,
                              std::make_index_sequence<tensor_arity<Callable>(std::index_sequence<0>())>());
    };
  }

  std::function<variable_list(const variable_list&)> call_;
};

}  // namespace pullback::autograd
#pragma GCC visibility pop
