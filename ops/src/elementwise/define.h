#pragma once

#include <optional>

#include "complex/forms.h"
#include "elementwise/into.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/functors.h"

/// Defines every form of an elementwise op from one body, which sees `into`, `self` and the listed parameters.
///
///     PULLBACK_ELEMENTWISE(hypot, (const Tensor& other), (other)) {
///       return record("HypotBackward0", into(kHypot, {self, other}), wrt(self, ...), wrt(other, ...));
///     }
///
/// That gives `hypot`, `hypot_` and `hypot_out`, and the methods `hypot` and `hypot_`. The body is for real numbers:
/// complex ones go to the member of `ComplexForms` that has the op's name.
#define PULLBACK_ELEMENTWISE(name, parameters, arguments) \
  PULLBACK_METHOD(name, parameters, arguments)            \
  PULLBACK_IN_PLACE_METHOD(name, parameters, arguments)   \
  PULLBACK_ELEMENTWISE_FUNCTIONS(name, parameters, arguments)

/// The same without the methods.
#define PULLBACK_ELEMENTWISE_FUNCTIONS(name, parameters, arguments)                                                    \
  static Tensor name##_into PULLBACK_BODY_PARAMETERS parameters;                                                       \
  Tensor& name##_(const Tensor& self PULLBACK_MORE parameters) {                                                       \
    PULLBACK_FORWARD(elementwise::in_place(#name "_", PULLBACK_BODY(name, parameters), self PULLBACK_MORE arguments)); \
  }                                                                                                                    \
  PULLBACK_NEW_AND_OUT(name, parameters, arguments)

/// For an op that has no in-place form.
#define PULLBACK_ELEMENTWISE_OUT_OF_PLACE(name, parameters, arguments) \
  PULLBACK_METHOD(name, parameters, arguments)                         \
  static Tensor name##_into PULLBACK_BODY_PARAMETERS parameters;       \
  PULLBACK_NEW_AND_OUT(name, parameters, arguments)

/// The other forms and the methods of an op whose plain form is made of other ops.
#define PULLBACK_COMPOSITE_FORMS(name, parameters, arguments)                          \
  PULLBACK_METHOD(name, parameters, arguments)                                         \
  PULLBACK_IN_PLACE_METHOD(name, parameters, arguments)                                \
  Tensor& name##_(const Tensor& self PULLBACK_MORE parameters) {                       \
    PULLBACK_OP(#name "_", self);                                                      \
    return write_in_place(self, [&] { return name(self PULLBACK_MORE arguments); });   \
  }                                                                                    \
  Tensor& name##_out(const Tensor& out, const Tensor& self PULLBACK_MORE parameters) { \
    PULLBACK_OP(#name "_out", out);                                                    \
    return write_out(out, name(self PULLBACK_MORE arguments));                         \
  }

/// Another name for an op that is defined above it.
#define PULLBACK_ALIAS(alias, name, parameters, arguments) \
  PULLBACK_ELEMENTWISE(alias, parameters, arguments) { return name##_into(into, self PULLBACK_MORE arguments); }

/// An op whose one body, for a tensor and for a number, sees `other` as an `Argument`.
#define PULLBACK_ELEMENTWISE_BINARY(name)                                                               \
  static Tensor name##_with(elementwise::Into into, const Tensor& self, elementwise::Argument other);   \
  PULLBACK_ELEMENTWISE(name, (const Tensor& other), (other)) { return name##_with(into, self, other); } \
  PULLBACK_ELEMENTWISE(name, (const Scalar& other), (other)) { return name##_with(into, self, other); } \
  static Tensor name##_with(elementwise::Into into, const Tensor& self, elementwise::Argument other)

#define PULLBACK_BINARY_ALIAS(alias, name)                    \
  PULLBACK_ALIAS(alias, name, (const Tensor& other), (other)) \
  PULLBACK_ALIAS(alias, name, (const Scalar& other), (other))

/// `symbol` as the op `name`. The expression serves where the number `a` stands to the left of the tensor `b`.
#define PULLBACK_DEFINE_OPERATOR(symbol, name, reversed)                                     \
  Tensor operator symbol(const Tensor& a, const Tensor& b) { PULLBACK_FORWARD(name(a, b)); } \
  Tensor operator symbol(const Tensor& a, const Scalar& b) { PULLBACK_FORWARD(name(a, b)); } \
  Tensor operator symbol(const Scalar& a, const Tensor& b) { PULLBACK_FORWARD(reversed); }

#define PULLBACK_METHOD(name, parameters, arguments) \
  Tensor Tensor::name parameters const { PULLBACK_FORWARD(pullback::name(*this PULLBACK_MORE arguments)); }
#define PULLBACK_IN_PLACE_METHOD(name, parameters, arguments) \
  Tensor& Tensor::name##_ parameters const { PULLBACK_FORWARD(pullback::name##_(*this PULLBACK_MORE arguments)); }

// The parts of the macros above.
#define PULLBACK_MORE(...) __VA_OPT__(, ) __VA_ARGS__
#define PULLBACK_BODY_PARAMETERS(...) (elementwise::Into into, const Tensor& self PULLBACK_MORE(__VA_ARGS__))
#define PULLBACK_BODY(name, parameters) static_cast<Tensor(*) PULLBACK_BODY_PARAMETERS parameters>(name##_into)
#define PULLBACK_NEW_AND_OUT(name, parameters, arguments)                                                       \
  PULLBACK_OP_NOTES((#name), .traits = kElementwise);                                                           \
  Tensor name(const Tensor& self PULLBACK_MORE parameters) {                                                    \
    const OpScope scope = elementwise::enter(#name, __builtin_return_address(0), self PULLBACK_MORE arguments); \
    return name##_into(elementwise::fresh, self PULLBACK_MORE arguments);                                       \
  }                                                                                                             \
  Tensor& name##_out(const Tensor& out, const Tensor& self PULLBACK_MORE parameters) {                          \
    PULLBACK_FORWARD(                                                                                           \
        elementwise::to_out(#name "_out", PULLBACK_BODY(name, parameters), out, self PULLBACK_MORE arguments)); \
  }                                                                                                             \
  static Tensor name##_real PULLBACK_BODY_PARAMETERS parameters;                                                \
  static Tensor name##_into PULLBACK_BODY_PARAMETERS parameters {                                               \
    const auto form = [](auto forms, const auto&... all) -> decltype(forms.name(all...)) {                      \
      return forms.name(all...);                                                                                \
    };                                                                                                          \
    if (elementwise::needs(form, self PULLBACK_MORE arguments)) [[unlikely]]                                    \
      return elementwise::in_complex_form(into, form, self PULLBACK_MORE arguments);                            \
    return name##_real(into, self PULLBACK_MORE arguments);                                                     \
  }                                                                                                             \
  static Tensor name##_real PULLBACK_BODY_PARAMETERS parameters

namespace pullback::elementwise {

/// A parameter as `OpScope` takes it. Any tensor may be a number on the CPU.
inline Operands operand_of(const Tensor& tensor) { return or_cpu_scalar(tensor); }
inline Operands operand_of(const std::optional<Tensor>& tensor) {
  return or_undefined(tensor).defined() ? or_cpu_scalar(*tensor) : maybe({});
}
template <class Other>
Operands operand_of(const Other&) {
  return maybe({});
}

inline const Tensor& tensor_in(const Tensor& tensor) { return tensor; }
inline const Tensor& tensor_in(const std::optional<Tensor>& tensor) { return or_undefined(tensor); }
template <class Other>
const Tensor& tensor_in(const Other&) {
  return kUndefinedTensor;
}

/// `PULLBACK_OP` for a list of parameters of which only some are tensors.
template <class... Arguments>
[[gnu::always_inline]] inline OpScope enter(const char* name, const void* address, const Arguments&... arguments) {
  return OpScope(name, address, operand_of(arguments)...);
}

template <class Body, class... Arguments>
[[gnu::noinline]] Tensor& in_place(const char* name, Body body, const Tensor& self, const Arguments&... arguments) {
  const OpScope scope = enter(name, nullptr, self, arguments...);
  if (records(self, tensor_in(arguments)...))
    return write_in_place(self, [&] { return body(fresh, self, arguments...); });
  body(Into(self, Into::kMustFit), self, arguments...);
  return as_result(self);
}

template <class Body, class... Arguments>
[[gnu::noinline]] Tensor& to_out(const char* name, Body body, const Tensor& out, const Arguments&... arguments) {
  const OpScope scope = enter(name, nullptr, arguments..., out);
  const Tensor result = body(records(out, tensor_in(arguments)...) ? fresh : Into(out, Into::kIfFits), arguments...);
  return result.is_same(out) ? as_result(out) : write_out(out, result);
}

/// Whether the op has a complex form, and an argument for it.
template <class Form, class... Arguments>
[[gnu::always_inline]] inline bool needs(Form, const Arguments&... arguments) {
  return std::is_invocable_v<Form, ComplexForms, const Arguments&...> && any_complex(arguments...);
}

template <class Form, class... Arguments>
[[gnu::noinline, gnu::cold]] Tensor in_complex_form(Into into, Form form, const Arguments&... arguments) {
  if constexpr (std::is_invocable_v<Form, ComplexForms, const Arguments&...>)
    return into.take(form(ComplexForms(), arguments...));
  else
    __builtin_unreachable();
}

inline void require_floating(const Tensor& tensor) {
  PULLBACK_CHECK(tensor.is_floating_point(), TypeError, "it takes a floating tensor, not {}. Convert with .to(kFloat).",
                 tensor);
}

/// `number` as an element of `tensor`, so that it promotes nothing. Throws if it does not fit.
inline Scalar as_element_of(const Tensor& tensor, const Scalar& number) {
  number.check_fits(tensor.scalar_type());
  if (tensor.is_floating_point()) return number;
  return tensor.scalar_type() == kBool ? Scalar(number.toBool()) : Scalar(number.unchecked<int64_t>());
}

}  // namespace pullback::elementwise
