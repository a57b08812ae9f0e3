#pragma once

/// \file
/// libtorch's macros for checks and warnings. Each failed check throws, with the user's line.

#include <atomic>
#include <memory>
#include <sstream>
#include <type_traits>
#include <utility>

#include "pullback/core/assertions.h"

namespace pullback::detail {

/// Null if `holds(a, b)`, and else the start of a message. Integers compare by value, whatever their signs.
template <class A, class B, class Relation>
std::unique_ptr<std::ostringstream> failed_comparison(const A& a, const B& b, Relation holds, const char* text) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    if (holds(std::cmp_greater(+a, +b) - std::cmp_less(+a, +b), 0)) return nullptr;
  } else {
    if (holds(a, b)) return nullptr;
  }
  auto stream = std::make_unique<std::ostringstream>();
  *stream << "expected " << text << ", but got " << a << " and " << b << ". ";
  return stream;
}

/// `&` binds less tightly than `<<`, so it gets the stream once the user has added to it.
struct ThrowsMessage {
  [[noreturn, gnu::always_inline]] void operator&(std::ostream& stream) const {
    throw Error(static_cast<std::ostringstream&>(stream).str());
  }
};

template <class Pointer>
[[gnu::always_inline]] inline Pointer not_null(Pointer&& pointer, const char* text) {
  if (pointer == nullptr) throw Error(std::string(text) + " is null.");
  return std::forward<Pointer>(pointer);
}

}  // namespace pullback::detail

#define TORCH_CHECK(condition, ...) PULLBACK_REQUIRE(condition, __VA_ARGS__)
#define TORCH_CHECK_WITH(Kind, condition, ...) PULLBACK_REQUIRE_WITH(Kind, condition, __VA_ARGS__)
#define TORCH_CHECK_INDEX(...) TORCH_CHECK_WITH(IndexError, __VA_ARGS__)
#define TORCH_CHECK_VALUE(...) TORCH_CHECK_WITH(ValueError, __VA_ARGS__)
#define TORCH_CHECK_TYPE(...) TORCH_CHECK_WITH(TypeError, __VA_ARGS__)
#define TORCH_CHECK_LINALG(...) TORCH_CHECK_WITH(LinAlgError, __VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(...) TORCH_CHECK_WITH(NotImplementedError, __VA_ARGS__)
#define TORCH_CHECK_ARG(condition, number, ...) TORCH_CHECK(condition, "invalid argument ", number, ": ", __VA_ARGS__)
#define TORCH_CHECK_NOTNULL(pointer) ::pullback::detail::not_null((pointer), #pointer)
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define C10_THROW_ERROR(Kind, text) throw ::pullback::Kind(text)
#define AT_ERROR(...) C10_THROW_ERROR(Error, ::pullback::str(__VA_ARGS__))
#define TORCH_RETHROW(error, ...)                      \
  do {                                                 \
    (error).add_context(::pullback::str(__VA_ARGS__)); \
    throw;                                             \
  } while (false)

/// More text may follow, after `<<`.
#define TORCH_CHECK_OP(a, b, op)                                                                                \
  while (const auto pullback_failure = ::pullback::detail::failed_comparison(                                   \
             (a), (b), [](const auto& pullback_a, const auto& pullback_b) { return pullback_a op pullback_b; }, \
             #a " " #op " " #b))                                                                                \
  ::pullback::detail::ThrowsMessage() & *pullback_failure
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK_OP(a, b, ==)
#define TORCH_CHECK_NE(a, b) TORCH_CHECK_OP(a, b, !=)
#define TORCH_CHECK_LT(a, b) TORCH_CHECK_OP(a, b, <)
#define TORCH_CHECK_LE(a, b) TORCH_CHECK_OP(a, b, <=)
#define TORCH_CHECK_GT(a, b) TORCH_CHECK_OP(a, b, >)
#define TORCH_CHECK_GE(a, b) TORCH_CHECK_OP(a, b, >=)

#ifdef NDEBUG
#define PULLBACK_UNLESS_NDEBUG while (false)
#else
#define PULLBACK_UNLESS_NDEBUG
#endif
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY(...) PULLBACK_UNLESS_NDEBUG TORCH_CHECK(__VA_ARGS__)
#define TORCH_DCHECK_EQ(a, b) PULLBACK_UNLESS_NDEBUG TORCH_CHECK_EQ(a, b)
#define TORCH_DCHECK_NE(a, b) PULLBACK_UNLESS_NDEBUG TORCH_CHECK_NE(a, b)
#define TORCH_DCHECK_LT(a, b) PULLBACK_UNLESS_NDEBUG TORCH_CHECK_LT(a, b)
#define TORCH_DCHECK_LE(a, b) PULLBACK_UNLESS_NDEBUG TORCH_CHECK_LE(a, b)
#define TORCH_DCHECK_GT(a, b) PULLBACK_UNLESS_NDEBUG TORCH_CHECK_GT(a, b)
#define TORCH_DCHECK_GE(a, b) PULLBACK_UNLESS_NDEBUG TORCH_CHECK_GE(a, b)

#define TORCH_WARN(...) ::pullback::detail::warn_from_user(::pullback::str(__VA_ARGS__))
#define TORCH_WARN_DEPRECATION TORCH_WARN
#define TORCH_WARN_ONCE(...)                                          \
  do {                                                                \
    static ::std::atomic<bool> pullback_has_warned{false};            \
    if (!pullback_has_warned.exchange(true)) TORCH_WARN(__VA_ARGS__); \
  } while (false)
