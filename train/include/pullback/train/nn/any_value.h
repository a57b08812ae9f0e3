#pragma once

/// \file
/// `AnyValue`, in which containers pass arguments and results.

#include <any>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace pullback::nn {

/// An argument or a result of a module whose type is not known.
class AnyValue {
 public:
  template <class T>
  requires(!std::is_same_v<std::remove_cvref_t<T>, AnyValue>) explicit AnyValue(T&& value)
      : content_(std::forward<T>(value)) {}

  /// Null unless the value is exactly a `T`.
  template <class T>
  T* try_get() {
    return std::any_cast<T>(&content_);
  }
  template <class T>
  T get() {
    return as<T>();
  }
  /// Throws unless the value is exactly a `T`.
  template <class T>
  T& as() {
    T* value = try_get<T>();
    if (!value) throw_other_type(typeid(T));
    return *value;
  }
  const std::type_info& type_info() const noexcept { return content_.type(); }

 private:
  [[noreturn]] void throw_other_type(const std::type_info& wanted) const;

  std::any content_;
};

namespace detail {

struct DefaultArgument {
  unsigned position;
  AnyValue value;
};

}  // namespace detail
}  // namespace pullback::nn
#pragma GCC visibility pop

/// Lists `{position, AnyValue(value)}` for the arguments that a container may leave out. `forward`'s own default
/// arguments work without it.
#define FORWARD_HAS_DEFAULT_ARGS(...) \
  std::vector<::pullback::nn::detail::DefaultArgument> forward_default_arguments() override { return {__VA_ARGS__}; }
