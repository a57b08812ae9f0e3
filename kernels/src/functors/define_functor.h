#pragma once

// This comes first, since the files that it reads would define their functors if they found the macro.
#include "pullback/kernels/internal/functors.h"

/// Starts the definition of a functor, whose parameters and result are all of the value type `V`. The back end defines
/// PULLBACK_SIMD, the attributes of its functions.
#define PULLBACK_FUNCTOR(Name, ...)         \
  struct Name {                             \
    template <class V>                      \
    static PULLBACK_SIMD V of(__VA_ARGS__); \
  };                                        \
  template <class V>                        \
  PULLBACK_SIMD V Name::of(__VA_ARGS__)
