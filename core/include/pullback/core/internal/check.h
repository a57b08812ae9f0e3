#pragma once

#include <fmt/core.h>

#include <string>
#include <type_traits>

#include "pullback/core/dims.h"
#include "pullback/core/error.h"
#include "pullback/core/geometry.h"
#include "pullback/core/scalar.h"

#pragma GCC visibility push(default)
namespace pullback {

// How the library's types read in a message. Another type joins by overloading `describe` in its own namespace.
std::string describe(IntArrayRef list);          // [2, 3]
std::string describe(const Dims& list);          // [2, 3]
std::string describe(ScalarType type);           // float32
std::string describe(TypeMeta type);             // float32
std::string describe(Device device);             // sim:0
std::string describe(const Scalar& value);       // 2.5
std::string describe(const Geometry& geometry);  // float32 [2, 3], and "on sim:0" off the CPU
/// A placeholder that becomes `file:line` in `Error::what`, in the log and in `resolve_sites`.
std::string describe(CallSite site);
std::string resolve_sites(const std::string& text);

namespace detail {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<const T&, std::string_view>)
    return value;
  else
    return describe(value);
}

template <class... Arguments>
std::string format_printables(const char* pattern, const Arguments&... arguments) {
  return fmt::vformat(pattern, fmt::make_format_args(arguments...));
}

}  // namespace detail

/// `fmt::format` that also knows the types above.
template <class... Arguments>
[[gnu::cold, gnu::noinline]] std::string message(const char* pattern, const Arguments&... arguments) {
  return detail::format_printables(pattern, detail::printable(arguments)...);
}

template <class Kind, class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* pattern, const Arguments&... arguments) {
  throw Kind(message(pattern, arguments...));
}

}  // namespace pullback
#pragma GCC visibility pop

/// Throws `Kind` unless the condition holds. The op's name and the user's line are added: say only what is wrong, with
/// the offending values, and then what to do.
#define PULLBACK_CHECK(condition, Kind, ...) \
  (__builtin_expect(static_cast<bool>(condition), 1) ? void() : ::pullback::fail<::pullback::Kind>(__VA_ARGS__))
