#pragma once

/// \file
/// What the library's own modules are made of. Every program parses all of them and uses a few, so a module costs next
/// to nothing until it is used: its holder is an alias, and its constructors are templates or out of line. `forward`
/// takes its tensors by value, since pre-hooks may replace them.

#include <iosfwd>
#include <type_traits>
#include <utility>

#include "pullback/train/nn/module.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::nn::detail {

struct NoOptions {};

/// A module whose state is its options. It is constructed from them, or from their constructor's arguments.
template <class Derived, class Options>
class Configured : public Cloneable<Derived> {
 public:
  template <class... Arguments>
  requires std::is_constructible_v<Options, Arguments...>  //
  explicit(sizeof...(Arguments) == 1) Configured(Arguments&&... arguments)
      : options(std::forward<Arguments>(arguments)...) {
    if constexpr (requires { options.validate(); }) options.validate();
  }

  void reset() override {}

  Options options;
};

}  // namespace pullback::nn::detail
#pragma GCC visibility pop

/// Declares `Name` and `NameImpl`, which derives from `Base<NameImpl, Options>` and has the given members. The class is
/// a template only so that programs that do not use it skip it. It is instantiated once, in the library, on `void`.
#define PULLBACK_LAYER_ON(Base, Name, Options, ...)                   \
  namespace lazy {                                                    \
  template <class Void>                                               \
  class Name##Impl : public detail::Base<Name##Impl<Void>, Options> { \
   public:                                                            \
    using detail::Base<Name##Impl, Options>::Base;                    \
    using detail::Base<Name##Impl, Options>::options;                 \
    void pretty_print(std::ostream& stream) const override;           \
    __VA_ARGS__;                                                      \
  };                                                                  \
  }                                                                   \
  using Name##Impl = lazy::Name##Impl<void>;                          \
  using Name = ModuleHolder<Name##Impl>

/// A module without tensors of its own.
#define PULLBACK_LAYER_WITH(Name, Options, ...) PULLBACK_LAYER_ON(Configured, Name, Options, __VA_ARGS__)

/// The same, if it maps one tensor to another.
#define PULLBACK_LAYER(Name, Options) PULLBACK_LAYER_WITH(Name, Options, Tensor forward(Tensor input))

/// Inside a module that has tensors or submodules: its constructors, from its options or from their arguments, and
/// `reset`.
#define PULLBACK_CONSTRUCTORS(Impl, Options)                                            \
  explicit Impl(Options options);                                                       \
  template <class... Arguments>                                                         \
  requires(sizeof...(Arguments) != 1 && std::is_constructible_v<Options, Arguments...>) \
      [[gnu::always_inline]] Impl(Arguments&&... arguments)                             \
      : Impl(Options(std::forward<Arguments>(arguments)...)) {}                         \
  void reset() override
