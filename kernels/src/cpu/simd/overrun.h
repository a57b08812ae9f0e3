// Whole-vector access to short rows. A vector may run on into the rows that follow, which are written later, and is cut
// short only where the memory ends. Include this after <hwy/foreach_target.h>.
#if defined(PULLBACK_CPU_OVERRUN_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_OVERRUN_H
#undef PULLBACK_CPU_OVERRUN_H
#else
#define PULLBACK_CPU_OVERRUN_H
#endif

#include <cstdint>

#include "cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE::simd {

template <class T>
inline constexpr int64_t kWidth = Pack<T>::kLanes;

/// `room` is the number of elements from `from` to the end.
template <class T>
HWY_INLINE Pack<T> load_within(const T* from, int64_t room) {
  if (HWY_LIKELY(room >= kWidth<T>)) return Pack<T>::load(from);
  return room > 0 ? Pack<T>::load(from, room) : Pack<T>(0);
}

template <class T>
HWY_INLINE void store_within(Pack<T> value, T* to, int64_t room) {
  if (HWY_LIKELY(room >= kWidth<T>))
    value.store(to);
  else
    value.store(to, room);
}

}  // namespace pullback::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
