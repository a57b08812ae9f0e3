#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise/activation_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/elementwise/loops.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {
#include "pullback/kernels/internal/functors/activation.inc"
PULLBACK_ACTIVATION_FUNCTORS(PULLBACK_COMPILE_FUNCTOR)
}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback {
PULLBACK_ACTIVATION_FUNCTORS(PULLBACK_EXPORT_FUNCTOR)
}
#endif
