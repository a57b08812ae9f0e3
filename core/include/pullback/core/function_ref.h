#pragma once

#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace pullback {

template <class Signature>
class FunctionRef;

/// A borrowed callable, for parameters: unlike `std::function` it never allocates.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <class Callable>
  requires(!std::is_same_v<std::remove_cvref_t<Callable>, FunctionRef>) &&
      std::is_invocable_r_v<Result, Callable&, Arguments...> FunctionRef(Callable&& callable)
      : callable_(const_cast<void*>(static_cast<const void*>(&callable))),
  call_([](void* erased, Arguments... arguments) -> Result {
    return static_cast<Result>(
        (*static_cast<std::remove_reference_t<Callable>*>(erased))(std::forward<Arguments>(arguments)...));
  }) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, std::forward<Arguments>(arguments)...); }

 private:
  void* callable_;
  Result (*call_)(void*, Arguments...);
};

}  // namespace pullback
#pragma GCC visibility pop
