// Loads that widen 16-bit floats. Include this after <hwy/foreach_target.h>.
#if defined(PULLBACK_CPU_WIDEN_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_WIDEN_H
#undef PULLBACK_CPU_WIDEN_H
#else
#define PULLBACK_CPU_WIDEN_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "pullback/core/half.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE::simd {

/// A vector from elements of its own type, or a vector of floats from `Half` or `BFloat16`.
template <class D, class Stored>
HWY_INLINE hwy::HWY_NAMESPACE::Vec<D> load_widened(D d, const Stored* from) {
  namespace hn = hwy::HWY_NAMESPACE;
  if constexpr (std::is_same_v<hn::TFromD<D>, Stored>) {
    return hn::LoadU(d, from);
  } else if constexpr (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128) {
    // Highway's portable conversion knows no infinity or NaN.
    float lanes[hn::MaxLanes(D())];
    for (float& lane : lanes) lane = *from++;
    return hn::LoadU(d, lanes);
  } else {
    using Narrow = std::conditional_t<std::is_same_v<Stored, Half>, hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Narrow, D>(), reinterpret_cast<const Narrow*>(from)));
  }
}

}  // namespace pullback::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
