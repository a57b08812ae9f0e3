#pragma once

#include <optional>

#include "elementwise/into.h"

namespace pullback {

/// What the elementwise ops of these names do when an argument is complex. `PULLBACK_ELEMENTWISE` looks here by itself.
struct ComplexForms {
  using Argument = elementwise::Argument;
  using Unary = Tensor(const Tensor& z);
  using Binary = Tensor(Argument a, Argument b);

  static Tensor add(Argument a, Argument b, const Scalar& alpha);
  static Tensor sub(Argument a, Argument b, const Scalar& alpha);
  static Binary mul, div, pow;
  static Tensor addcmul(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& value);
  static Tensor addcdiv(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& value);
  static Tensor lerp(const Tensor& start, const Tensor& end, Argument weight);
  static Unary neg, reciprocal, abs, sgn;

  static Unary sqrt, rsqrt, exp, exp2, expm1, log, log2, log10, log1p, sigmoid;
  static Unary sin, cos, tan, sinh, cosh, tanh, asin, acos, atan, asinh, acosh, atanh;

  static Binary eq, ne, logical_and, logical_or, logical_xor;
  static Unary logical_not;
  static Tensor where(const Tensor& mask, Argument yes, Argument no);
  static Tensor masked_fill(const Tensor& self, const Tensor& mask, Argument value);
  static Tensor nan_to_num(const Tensor& z, std::optional<double> nan, std::optional<double> high,
                           std::optional<double> low);
};

/// Whether any of an op's arguments is a complex tensor or number.
template <class... Arguments>
[[gnu::always_inline]] inline bool any_complex(const Arguments&... arguments) {
  const auto is_complex = []<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, Tensor>)
      return argument.is_complex();
    else if constexpr (std::is_same_v<T, Scalar>)
      return argument.isComplex();
    else if constexpr (std::is_same_v<T, elementwise::Argument>)
      return isComplexType(argument.dtype());
    else
      return false;
  };
  return (is_complex(arguments) || ...);
}

}  // namespace pullback
