#pragma once

#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/elementwise.h"

namespace pullback::elementwise {

/// A tensor, or else a number.
struct Argument {
  Argument(const Tensor& tensor) : tensor(&tensor) {}
  Argument(const Scalar& number) : number(number) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Argument(Number number) : number(number) {}

  ScalarType dtype() const { return tensor ? tensor->scalar_type() : number.type(); }

  const Tensor* tensor = nullptr;
  Scalar number;
};

/// See `result_type`.
ScalarType promoted_dtype(ArrayRef<Argument> arguments);

/// Where an elementwise op puts its result.
class Into {
 public:
  enum Rule {
    kMustFit,  ///< A result of another shape is refused.
    kIfFits,   ///< A result of another shape goes into a new tensor.
  };

  /// A new tensor.
  constexpr Into() = default;
  /// For an op that will not be recorded.
  Into(const Tensor& destination, Rule rule) : destination_(&destination), rule_(rule) {}

  /// Broadcasts and promotes the arguments, and applies the functor. The result gets no history. Integers become the
  /// default floating dtype for a functor of reals. Arguments that the functor does not take count for promotion alone.
  Tensor operator()(const kernels::Functor& functor, ArrayRef<Argument> arguments) const;

  /// For a result that other ops have computed.
  Tensor take(Tensor result) const;

  bool is_new() const { return !destination_; }

 private:
  Tensor in_any_layout(const kernels::Functor& functor, ArrayRef<Argument> arguments) const;

  const Tensor* destination_ = nullptr;
  Rule rule_ = kMustFit;
};

inline constexpr Into fresh;

}  // namespace pullback::elementwise
