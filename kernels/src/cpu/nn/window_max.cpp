#include "cpu/nn/window_max.h"
#include "cpu/simd/simd_choice.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/window_max.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr int kAnyStep = 0;

// Every `step`th element. Lanes beyond `room` are zero.
template <int kStep, class T>
HWY_INLINE Pack<T> load_stepping(const T* from, int64_t room, [[maybe_unused]] int64_t step) {
  if constexpr (kStep == 1 || kWidth<T> == 1) {
    return load_within(from, room);
#if HWY_TARGET != HWY_SCALAR
  } else if constexpr (kStep == 2) {
    const Pack<T> low = load_within(from, room), high = load_within(from + kWidth<T>, room - kWidth<T>);
    return hn::ConcatEven(typename Pack<T>::Tag(), high.raw, low.raw);
#endif
  } else {
    T lanes[kWidth<T>];
    for (int64_t lane = 0; lane < kWidth<T>; ++lane) lanes[lane] = lane * step < room ? from[lane * step] : 0;
    return Pack<T>::load(lanes);
  }
}

template <class T>
HWY_INLINE void store_bytes(Pack<T> numbers, uint8_t* to, int64_t room) {
  if constexpr (std::is_same_v<T, float>) {
    using Tag = typename Pack<T>::Tag;
    const hn::Rebind<uint8_t, Tag> bytes;
    if (HWY_LIKELY(room >= kWidth<T>))
      return hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(hn::RebindToSigned<Tag>(), numbers.raw)), bytes, to);
  }
  T lanes[kWidth<T>];
  numbers.store(lanes);
  for (int64_t lane = 0; lane < std::min(room, kWidth<T>); ++lane) to[lane] = static_cast<uint8_t>(lanes[lane]);
}

template <int kStep, class T>
void max_of_lines(T* out, uint8_t* winners, int64_t out_room, const T* in, int64_t in_room, const WindowLines lines) {
  int64_t line_start = 0;
  for (const int64_t origin : lines.line_origins) {
    for (int64_t x = 0; x < lines.length; x += kWidth<T>) {
      const T* window = in + origin + x * lines.step;
      const int64_t room = in_room - (window - in);
      Pack<T> best = load_stepping<kStep>(window, room, lines.step), winner = 0, number = 0;
      for (size_t i = 1; i < lines.taps.size(); ++i) {
        const Pack<T> value = load_stepping<kStep>(window + lines.taps[i], room - lines.taps[i], lines.step);
        const auto wins = value > best || is_nan(value);
        number = number + 1;
        best = select(wins, value, best);
        winner = select(wins, number, winner);
      }
      const int64_t at = line_start + x;
      store_within(best, out + at, out_room - at);
      if (winners) store_bytes(winner, winners + at, out_room - at);
    }
    line_start += lines.length;
  }
}

template <class T>
void choose_step(void* out, uint8_t* winners, int64_t out_room, const void* in, int64_t in_room,
                 const WindowLines& lines) {
  const auto run = lines.step == 1   ? max_of_lines<1, T>
                   : lines.step == 2 ? max_of_lines<2, T>
                                     : max_of_lines<kAnyStep, T>;
  run(static_cast<T*>(out), winners, out_room, static_cast<const T*>(in), in_room, lines);
}

void window_max_simd(ScalarType dtype, void* out, uint8_t* winners, int64_t out_room, const void* in, int64_t in_room,
                     const WindowLines& lines) {
  if (dtype == kFloat)
    choose_step<float>(out, winners, out_room, in, in_room, lines);
  else
    choose_step<double>(out, winners, out_room, in, in_room, lines);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(window_max_simd);

void window_max(ScalarType dtype, void* out, uint8_t* winners, int64_t out_room, const void* in, int64_t in_room,
                const WindowLines& lines) {
  PULLBACK_FOR_TARGET(window_max_simd)(dtype, out, winners, out_room, in, in_room, lines);
}

}  // namespace pullback::kernels
#endif
