#pragma once

/// \file
/// The `AT_DISPATCH_*` macros, which call a lambda with `scalar_t` as the element type of a dtype.

#include "pullback/compat/numbers.h"
#include "pullback/core/assertions.h"
#include "pullback/engine/tensor_options.h"

namespace pullback::detail {

constexpr ScalarType dtype_to_dispatch(ScalarType type) { return type; }
inline ScalarType dtype_to_dispatch(DeprecatedTypeProperties type) { return type.scalarType(); }

template <class Name>
[[noreturn, gnu::always_inline]] inline void throw_not_dispatched(const Name& name, ScalarType type) {
  throw NotImplementedError(str('"', name, "\" not implemented for '", type, "'. Convert the tensor with .to(dtype)."));
}

}  // namespace pullback::detail

#define AT_DISPATCH_SWITCH(type, name, ...)                                                            \
  [&] {                                                                                                \
    switch (const ::pullback::ScalarType pullback_dtype = ::pullback::detail::dtype_to_dispatch(type); \
            pullback_dtype) {                                                                          \
      __VA_ARGS__                                                                                      \
      default:                                                                                         \
        ::pullback::detail::throw_not_dispatched(name, pullback_dtype);                                \
    }                                                                                                  \
  }()

#define AT_PRIVATE_CASE_TYPE_USING_HINT(type, alias, ...)                        \
  case type: {                                                                   \
    using alias [[maybe_unused]] = ::pullback::impl::ScalarTypeToCPPTypeT<type>; \
    return __VA_ARGS__();                                                        \
  }
#define AT_DISPATCH_CASE(type, ...) AT_PRIVATE_CASE_TYPE_USING_HINT(type, scalar_t, __VA_ARGS__)

// A case for each dtype in a list. A macro cannot call itself, so there is one for each place in the longest list.
#define PULLBACK_CASES(body, ...) PULLBACK_CASES_1(body, __VA_ARGS__)
#define PULLBACK_CASES_1(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_2(body, __VA_ARGS__))
#define PULLBACK_CASES_2(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_3(body, __VA_ARGS__))
#define PULLBACK_CASES_3(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_4(body, __VA_ARGS__))
#define PULLBACK_CASES_4(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_5(body, __VA_ARGS__))
#define PULLBACK_CASES_5(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_6(body, __VA_ARGS__))
#define PULLBACK_CASES_6(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_7(body, __VA_ARGS__))
#define PULLBACK_CASES_7(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_8(body, __VA_ARGS__))
#define PULLBACK_CASES_8(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_9(body, __VA_ARGS__))
#define PULLBACK_CASES_9(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_10(body, __VA_ARGS__))
#define PULLBACK_CASES_10(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_11(body, __VA_ARGS__))
#define PULLBACK_CASES_11(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_12(body, __VA_ARGS__))
#define PULLBACK_CASES_12(body, type, ...) AT_DISPATCH_CASE(type, body) __VA_OPT__(PULLBACK_CASES_13(body, __VA_ARGS__))
#define PULLBACK_CASES_13(body, type) AT_DISPATCH_CASE(type, body)

/// `AT_DISPATCH_V2(dtype, "name", AT_WRAP([&] { ... }), AT_EXPAND(AT_ALL_TYPES), kHalf)`
#define AT_DISPATCH_V2(type, name, body, ...) AT_DISPATCH_SWITCH(type, name, PULLBACK_CASES(body, __VA_ARGS__))
#define AT_WRAP(...) (__VA_ARGS__)
#define AT_EXPAND(...) __VA_ARGS__
#define AT_FLOATING_TYPES ::pullback::kDouble, ::pullback::kFloat
#define AT_INTEGRAL_TYPES ::pullback::kByte, ::pullback::kChar, ::pullback::kShort, ::pullback::kInt, ::pullback::kLong
#define AT_INTEGRAL_TYPES_V2 AT_INTEGRAL_TYPES, ::pullback::kUInt16
#define AT_ALL_TYPES AT_INTEGRAL_TYPES, AT_FLOATING_TYPES
#define AT_COMPLEX_TYPES ::pullback::kComplexDouble, ::pullback::kComplexFloat
#define AT_ALL_TYPES_AND_COMPLEX AT_ALL_TYPES, AT_COMPLEX_TYPES

/// Here the element type is `index_t`.
#define AT_DISPATCH_INDEX_TYPES(type, name, ...)                                             \
  AT_DISPATCH_SWITCH(type, name,                                                             \
                     AT_PRIVATE_CASE_TYPE_USING_HINT(::pullback::kInt, index_t, __VA_ARGS__) \
                         AT_PRIVATE_CASE_TYPE_USING_HINT(::pullback::kLong, index_t, __VA_ARGS__))

#define AT_DISPATCH_CASE_FLOATING_TYPES(...) PULLBACK_CASES((__VA_ARGS__), AT_FLOATING_TYPES)
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND(a, ...) PULLBACK_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a)
#define AT_DISPATCH_FLOATING_TYPES_AND(a, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, a)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND2(a, b, ...) PULLBACK_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b)
#define AT_DISPATCH_FLOATING_TYPES_AND2(a, b, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, a, b)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND3(a, b, c, ...) PULLBACK_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b, c)
#define AT_DISPATCH_FLOATING_TYPES_AND3(a, b, c, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, a, b, c)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND4(a, b, c, d, ...) \
  PULLBACK_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b, c, d)
#define AT_DISPATCH_FLOATING_TYPES_AND4(a, b, c, d, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, a, b, c, d)

#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) PULLBACK_CASES((__VA_ARGS__), AT_INTEGRAL_TYPES)
#define AT_DISPATCH_INTEGRAL_TYPES(type, name, ...) AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_INTEGRAL_TYPES)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES_AND(a, ...) PULLBACK_CASES((__VA_ARGS__), AT_INTEGRAL_TYPES, a)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(a, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_INTEGRAL_TYPES, a)

#define AT_DISPATCH_CASE_ALL_TYPES(...) PULLBACK_CASES((__VA_ARGS__), AT_ALL_TYPES)
#define AT_DISPATCH_ALL_TYPES(type, name, ...) AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES)
#define AT_DISPATCH_CASE_ALL_TYPES_AND(a, ...) PULLBACK_CASES((__VA_ARGS__), AT_ALL_TYPES, a)
#define AT_DISPATCH_ALL_TYPES_AND(a, type, name, ...) AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES, a)
#define AT_DISPATCH_CASE_ALL_TYPES_AND2(a, b, ...) PULLBACK_CASES((__VA_ARGS__), AT_ALL_TYPES, a, b)
#define AT_DISPATCH_ALL_TYPES_AND2(a, b, type, name, ...) AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES, a, b)
#define AT_DISPATCH_CASE_ALL_TYPES_AND3(a, b, c, ...) PULLBACK_CASES((__VA_ARGS__), AT_ALL_TYPES, a, b, c)
#define AT_DISPATCH_ALL_TYPES_AND3(a, b, c, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES, a, b, c)

#define AT_DISPATCH_CASE_FLOATING_TYPES_AND_HALF(...) \
  PULLBACK_CASES((__VA_ARGS__), AT_FLOATING_TYPES, ::pullback::kHalf)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, ::pullback::kHalf)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) \
  PULLBACK_CASES((__VA_ARGS__), ::pullback::kHalf, ::pullback::kBFloat16)
#define AT_DISPATCH_REDUCED_FLOATING_TYPES(type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), ::pullback::kHalf, ::pullback::kBFloat16)

#define AT_DISPATCH_CASE_COMPLEX_TYPES(...) PULLBACK_CASES((__VA_ARGS__), AT_COMPLEX_TYPES)
#define AT_DISPATCH_COMPLEX_TYPES(type, name, ...) AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_COMPLEX_TYPES)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, AT_COMPLEX_TYPES)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND1(a, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, AT_COMPLEX_TYPES, a)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND2(a, b, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, AT_COMPLEX_TYPES, a, b)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND3(a, b, c, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_FLOATING_TYPES, AT_COMPLEX_TYPES, a, b, c)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX(type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND(a, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND2(a, b, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(a, b, c, type, name, ...) \
  AT_DISPATCH_V2(type, name, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c)
