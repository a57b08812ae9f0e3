#pragma once

/// \file
/// `ModuleHolder`, the shared handle to a module, and `TORCH_MODULE`.

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <type_traits>
#include <utility>

#include "pullback/train/nn/module_call.h"

#pragma GCC visibility push(default)
namespace pullback::serialize {
class InputArchive;
class OutputArchive;
}  // namespace pullback::serialize

namespace pullback::nn {
namespace detail {

/// The ownership that all holders share, so that none needs a `shared_ptr` type of its own.
class ModuleOwner {
 public:
  bool is_empty() const noexcept { return !owner_; }
  explicit operator bool() const noexcept { return !is_empty(); }
  /// The module, as its base class. Throws if the holder is empty.
  const std::shared_ptr<Module>& module_ptr() const {
    if (!owner_) throw_empty();
    return owner_;
  }

 protected:
  ModuleOwner() = default;
  /// Takes over a module made with `new`.
  void adopt(Module* module);

  std::shared_ptr<Module> owner_;

 private:
  [[noreturn]] static void throw_empty();
};

template <class T>
concept Holder = std::is_base_of_v<ModuleOwner, std::remove_cvref_t<T>>;

template <class T, class Impl>
concept HolderOf = Holder<T> && std::is_same_v<typename std::remove_cvref_t<T>::ContainedType, Impl>;

std::ostream& operator<<(std::ostream& stream, const ModuleOwner& holder);
serialize::OutputArchive& operator<<(serialize::OutputArchive& archive, const ModuleOwner& holder);
serialize::InputArchive& operator>>(serialize::InputArchive& archive, const ModuleOwner& holder);

}  // namespace detail

/// A shared handle to a module. Its constructor's arguments go to the module; `nullptr` makes an empty holder.
template <class Contained>
class ModuleHolder : public detail::ModuleOwner {
 public:
  using ContainedType = Contained;
  using Impl = Contained;

  [[gnu::always_inline]] ModuleHolder() {
    static_assert(std::is_default_constructible_v<Contained>,
                  "This module needs arguments. To give them later, start its holder empty: `Linear layer{nullptr};`");
    adopt(impl_ = new Contained());
  }
  ModuleHolder(std::nullptr_t) {}
  template <class First, class... Rest>
  requires(sizeof...(Rest) > 0 || !detail::HolderOf<First, Contained>)  //
      [[gnu::always_inline]] explicit ModuleHolder(First&& first, Rest&&... rest)
      : impl_(new Contained(std::forward<First>(first), std::forward<Rest>(rest)...)) {
    adopt(impl_);
  }
  ModuleHolder(std::shared_ptr<Contained> module) : impl_(module.get()) { owner_ = std::move(module); }

  /// These throw if the holder is empty.
  Contained* get() { return module_ptr(), impl_; }
  const Contained* get() const { return module_ptr(), impl_; }
  Contained* operator->() { return get(); }
  const Contained* operator->() const { return get(); }
  Contained& operator*() { return *get(); }
  const Contained& operator*() const { return *get(); }
  std::shared_ptr<Contained> ptr() const { return {module_ptr(), impl_}; }

  /// Calls `forward`, with the module's hooks, and with its path in any error.
  template <class... Arguments>
  [[gnu::always_inline]] decltype(auto) operator()(Arguments&&... arguments) {
    return detail::call_forward<Contained, Arguments...>(*get(), std::addressof(arguments)...);
  }
  template <class Key>
  [[gnu::always_inline]] auto operator[](Key&& key) {
    return (*get())[std::forward<Key>(key)];
  }

 protected:
  Contained* impl_ = nullptr;
};

}  // namespace pullback::nn
#pragma GCC visibility pop

/// Defines `Name` as the holder of `ImplType`.
#define TORCH_MODULE_IMPL(Name, ImplType)                       \
  class Name : public ::pullback::nn::ModuleHolder<ImplType> {  \
   public:                                                      \
    using ::pullback::nn::ModuleHolder<ImplType>::ModuleHolder; \
  }

/// Defines `Name` as the holder of `NameImpl`.
#define TORCH_MODULE(Name) TORCH_MODULE_IMPL(Name, Name##Impl)
