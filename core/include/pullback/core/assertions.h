#pragma once

#include <sstream>
#include <string>

#include "pullback/core/error.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Joins whatever can be written to a stream.
template <class... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream stream;
  static_cast<void>((stream << ... << parts));
  return stream.str();
}

namespace detail {
/// Throws `Kind` with `text`, or with the condition's own text if that is empty.
template <class Kind>
[[noreturn, gnu::always_inline]] inline void fail_check(const char* condition, std::string text) {
  throw Kind(text.empty() ? std::string("expected ") + condition + " to be true." : std::move(text));
}
void warn_from_user(const std::string& text);
}  // namespace detail

}  // namespace pullback
#pragma GCC visibility pop

/// Checks for users' code. The message's parts are evaluated only on failure.
#define PULLBACK_REQUIRE_WITH(Kind, condition, ...) \
  ((condition) ? void() : ::pullback::detail::fail_check<::pullback::Kind>(#condition, ::pullback::str(__VA_ARGS__)))
#define PULLBACK_REQUIRE(condition, ...) PULLBACK_REQUIRE_WITH(Error, condition, __VA_ARGS__)
