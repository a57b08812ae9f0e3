#pragma once

/// \file
/// `AnyModule`, which calls a module whose class is not known.

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "pullback/train/nn/any_value.h"
#include "pullback/train/nn/module.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

class SequentialImpl;

namespace detail {

/// A module itself, rather than a pointer or a holder.
template <class T>
concept BareModule = std::is_base_of_v<Module, std::remove_cvref_t<T>>;

/// The arguments of a call, which it may consume.
struct AnyArguments {
  AnyValue* values;
  size_t count;
};

/// A module's `forward`, with its type erased.
struct AnyForward {
  AnyValue (*invoke)(Module& module, AnyArguments arguments, ModuleCall& call);
  const std::type_info* declaring_class;
  size_t parameter_count;
};

[[noreturn]] void throw_too_few_arguments(const Module& module, size_t given);
[[noreturn]] void throw_other_module(const Module& module, const std::type_info& wanted);

/// `module` as a `T`. Throws if it is none.
template <class T>
T& module_as(Module& module) {
  T* found = module.as<T>();
  if (!found) throw_other_module(module, typeid(T));
  return *found;
}

template <class Impl, class DeclaringClass, class... Parameters>
struct Invoker {
  /// Unpacks one more argument, or calls `forward` with those taken so far, so that its default arguments work.
  template <class... Taken>
  static AnyValue take(Impl& module, AnyArguments arguments, ModuleCall& call, Taken&&... taken) {
    constexpr size_t kNext = sizeof...(Taken);
    if constexpr (kNext < sizeof...(Parameters)) {
      using Next = std::tuple_element_t<kNext, std::tuple<Parameters...>>;
      if (kNext < arguments.count)
        return take(module, arguments, call, static_cast<Taken&&>(taken)...,
                    static_cast<Next&&>(arguments.values[kNext].template as<std::decay_t<Next>>()));
    }
    if constexpr (requires { std::declval<Impl&>().forward(std::declval<Taken>()...); }) {
      auto result = module.forward(static_cast<Taken&&>(taken)...);
      call.run_hooks(result);
      return AnyValue(std::move(result));
    } else {
      static_assert(kNext < sizeof...(Parameters),
                    "A module in a container needs one public forward(), or an overload of it that takes a Tensor.");
      throw_too_few_arguments(module, kNext);
    }
  }

  static AnyValue invoke(Module& module, AnyArguments arguments, ModuleCall& call) {
    if constexpr (requires { static_cast<Impl&>(module); })
      return take(static_cast<Impl&>(module), arguments, call);
    else
      return take(dynamic_cast<Impl&>(module), arguments, call);
  }

  static AnyForward erased() { return {invoke, &typeid(DeclaringClass), sizeof...(Parameters)}; }
};

template <class Impl, class Class, class Result, class... Parameters>
Invoker<Impl, Class, Parameters...> invoker_of(Result (Class::*)(Parameters...));
template <class Impl, class Class, class Result, class... Parameters>
Invoker<Impl, Class, Parameters...> invoker_of(Result (Class::*)(Parameters...) const);

template <class Impl>
AnyForward forward_of() {
  if constexpr (requires { invoker_of<Impl>(&Impl::forward); })
    return decltype(invoker_of<Impl>(&Impl::forward))::erased();
  else  // An overloaded or templated `forward` is called with one tensor.
    return Invoker<Impl, std::conditional_t<std::is_base_of_v<SequentialImpl, Impl>, SequentialImpl, Impl>,
                   Tensor>::erased();
}

}  // namespace detail

/// Holds any module that has a `forward`, and checks the types of its arguments when it is called.
class AnyModule {
 public:
  AnyModule() = default;
  template <class T>
  explicit AnyModule(std::shared_ptr<T> module) : AnyModule(std::move(module), detail::forward_of<T>()) {}
  template <class T>
  explicit AnyModule(const ModuleHolder<T>& holder) : AnyModule(holder.module_ptr(), detail::forward_of<T>()) {}
  template <detail::BareModule T>
  explicit AnyModule(T&& module) : AnyModule(ModuleHolder<std::remove_cvref_t<T>>(std::forward<T>(module))) {}
  template <class T>
  AnyModule& operator=(std::shared_ptr<T> module) {
    return *this = AnyModule(std::move(module));
  }

  /// A deep copy. Copying an AnyModule shares the module.
  AnyModule clone(std::optional<Device> device = std::nullopt) const;

  /// Calls the module, for a result of any type. An argument must have exactly its parameter's type.
  template <class... Arguments>
  [[gnu::always_inline]] AnyValue any_forward(Arguments&&... arguments) {
    std::array<AnyValue, sizeof...(Arguments)> values{AnyValue(std::forward<Arguments>(arguments))...};
    return call({values.data(), values.size()});
  }
  template <class Result = Tensor, class... Arguments>
  [[gnu::always_inline]] Result forward(Arguments&&... arguments) {
    return std::move(any_forward(std::forward<Arguments>(arguments)...).template as<Result>());
  }

  bool is_empty() const noexcept { return !module_; }
  /// These throw if it is empty, or holds no `T`.
  const std::shared_ptr<Module>& ptr() const;
  const std::type_info& type_info() const;
  template <detail::BareModule T>
  std::shared_ptr<T> ptr() const {
    return {module_, &get<T>()};
  }
  template <detail::BareModule T>
  T& get() const {
    return detail::module_as<T>(*ptr());
  }
  template <detail::Holder T>
  T get() const {
    return T(ptr<typename T::ContainedType>());
  }

 private:
  friend class SequentialImpl;

  AnyModule(std::shared_ptr<Module> module, detail::AnyForward forward);
  AnyValue call(detail::AnyArguments arguments) const;

  std::shared_ptr<Module> module_;
  detail::AnyForward forward_{};
  bool is_users_code_ = false;
};

/// An entry of `Sequential({{"name", module}, ...})`.
class NamedAnyModule {
 public:
  template <class T>
  NamedAnyModule(std::string name, T&& module) : name_(std::move(name)), module_(std::forward<T>(module)) {}

  const std::string& name() const noexcept { return name_; }
  AnyModule& module() noexcept { return module_; }
  const AnyModule& module() const noexcept { return module_; }

 private:
  std::string name_;
  AnyModule module_;
};

}  // namespace pullback::nn
#pragma GCC visibility pop
