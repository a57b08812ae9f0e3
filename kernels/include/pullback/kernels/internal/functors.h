#pragma once

#include "pullback/kernels/internal/elementwise.h"

// Each of these lists a family of functors with their traits, and then defines them for whoever has defined
// PULLBACK_FUNCTOR. A back end does that, chooses the value type `V`, and includes the file again in its own namespace.
#include "pullback/kernels/internal/functors/activation.inc"
#include "pullback/kernels/internal/functors/arithmetic.inc"
#include "pullback/kernels/internal/functors/comparison.inc"
#include "pullback/kernels/internal/functors/elementary.inc"
#include "pullback/kernels/internal/functors/special.inc"

#pragma GCC visibility push(default)
namespace pullback::functors {

#define PULLBACK_DECLARE_FUNCTOR(Name, traits) extern const kernels::Functor k##Name;
PULLBACK_ARITHMETIC_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_COMPARISON_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_ELEMENTARY_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_SPECIAL_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_ACTIVATION_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
#undef PULLBACK_DECLARE_FUNCTOR

}  // namespace pullback::functors
#pragma GCC visibility pop
