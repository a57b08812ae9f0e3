#pragma once

/// \file
/// A matcher of gradients for Catch2 2 and 3. No other header includes this one.

#if __has_include(<catch2/matchers/catch_matchers.hpp>) && !defined(TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED)
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#define PULLBACK_MATCHER_BASE Catch::Matchers::MatcherBase
#else
#include <catch2/catch.hpp>
#define PULLBACK_MATCHER_BASE Catch::MatcherBase
#endif

#include <string>
#include <type_traits>
#include <utility>

#include "pullback/ops/gradcheck.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

/// Matches a function that passes `check_gradients` at these inputs, and shows the report for one that does not.
///
///     REQUIRE_THAT(f, HasCorrectGradients(x, w).order(2));
class HasCorrectGradients : public PULLBACK_MATCHER_BASE<TensorFunction> {
 public:
  explicit HasCorrectGradients(variable_list inputs, const GradcheckOptions& options = {})
      : inputs_(std::move(inputs)), options_(options) {}
  template <class... Rest>
  requires(std::is_convertible_v<Rest, Tensor>&&...) explicit HasCorrectGradients(const Tensor& first,
                                                                                  const Rest&... rest)
      : inputs_{first, rest...} {}

  /// Each returns a copy with one of the `GradcheckOptions` changed.
  [[nodiscard]] HasCorrectGradients order(int value) const { return with(options().order(value)); }
  [[nodiscard]] HasCorrectGradients eps(double value) const { return with(options().eps(value)); }
  [[nodiscard]] HasCorrectGradients atol(double value) const { return with(options().atol(value)); }
  [[nodiscard]] HasCorrectGradients rtol(double value) const { return with(options().rtol(value)); }
  [[nodiscard]] HasCorrectGradients fast_mode(bool on = true) const { return with(options().fast_mode(on)); }
  [[nodiscard]] HasCorrectGradients check_forward_ad(bool on = true) const {
    return with(options().check_forward_ad(on));
  }
  [[nodiscard]] HasCorrectGradients check_batched_grad(bool on = true) const {
    return with(options().check_batched_grad(on));
  }

  bool match(const TensorFunction& function) const override {
    report_ = check_gradients(function, inputs_, options_);
    forget_description(*this);
    return static_cast<bool>(report_);
  }

  std::string describe() const override {
    const std::string claim = " correct gradients to order " + std::to_string(options_.order());
    return report_ ? "has" + claim : "should have" + claim + ", but " + report_.message;
  }

 private:
  // Some versions of Catch2 keep the first description, which would show a reused matcher's old report.
  template <class Self>
  static void forget_description([[maybe_unused]] const Self& self) {
    if constexpr (requires { self.m_cachedToString; }) self.m_cachedToString.clear();
  }

  GradcheckOptions options() const { return options_; }
  HasCorrectGradients with(const GradcheckOptions& options) const { return HasCorrectGradients(inputs_, options); }

  variable_list inputs_;
  GradcheckOptions options_;
  mutable GradcheckReport report_;
};

}  // namespace pullback::autograd
#pragma GCC visibility pop

namespace pullback::detail {

/// A module's holder takes any arguments, and fails only inside.
template <class T>
concept NamedAsFunction = (std::is_class_v<T> || std::is_function_v<T>)&&!requires {
  typename T::ContainedType;
}
&&TakesTensors<T>;

}  // namespace pullback::detail

/// \cond
/// Catch2 prints the function before the matcher's description, and would print a lambda as `1` or `{?}`.
template <class Callable>
struct Catch::StringMaker<Callable, std::enable_if_t<pullback::detail::NamedAsFunction<Callable>>> {
  static std::string convert(const Callable&) { return "the function"; }
};
template <class... Arguments>
struct Catch::StringMaker<pullback::Tensor (*)(Arguments...)> {
  static std::string convert(pullback::Tensor (*)(Arguments...)) { return "the function"; }
};
/// \endcond

#undef PULLBACK_MATCHER_BASE
