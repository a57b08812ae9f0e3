// Compiles functors into inner loops. Include it after <hwy/foreach_target.h>.
#if defined(PULLBACK_CPU_ELEMENTWISE_LOOPS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_ELEMENTWISE_LOOPS_H
#undef PULLBACK_CPU_ELEMENTWISE_LOOPS_H
#else
#define PULLBACK_CPU_ELEMENTWISE_LOOPS_H
#endif

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "cpu/elementwise/tile.h"
#include "cpu/simd/simd_choice.h"
#include "cpu/simd/special_math.h"
#include "functors/define_functor.h"
#include "functors/single.h"
#include "pullback/kernels/internal/functors.h"

/// In the target's namespace, after the functors.
#define PULLBACK_COMPILE_FUNCTOR(Name, traits) \
  void loop_of_##Name(const Tile& tile) { loop_over_any<Name, traits>(tile); }

/// Once, in `pullback`.
#define PULLBACK_EXPORT_FUNCTOR(Name, traits)                                                  \
  namespace kernels {                                                                          \
  HWY_EXPORT(loop_of_##Name);                                                                  \
  static void dispatch_##Name(const Tile& tile) { PULLBACK_FOR_TARGET(loop_of_##Name)(tile); } \
  }                                                                                            \
  constinit const kernels::Functor functors::k##Name = [] {                                    \
    using namespace kernels::HWY_NAMESPACE;                                                    \
    return kernels::Functor{kernels::dispatch_##Name, traits};                                 \
  }();

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {

// `using enum` would crash Clang 14.
inline constexpr unsigned kReals = Functor::kReals, kIntegers = Functor::kIntegers, kNumbers = Functor::kNumbers,
                          kPredicate = Functor::kPredicate, kCostly = Functor::kCostly;

template <class V>
inline constexpr bool kIsInteger = std::is_integral_v<typename V::Lane>;

template <class Result, class... Parameters>
std::index_sequence_for<Parameters...> indices_of(Result (*)(Parameters...));
template <class F, class V>
using InputsOf = decltype(indices_of(&F::template of<V>));

template <class F, class T, size_t... I>
void loop_over_singles(const Tile& tile, std::index_sequence<I...>) {
  const int64_t columns = tile.columns, moves[] = {tile.in[I].column_bytes ? -1 : 0 ...};
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* const out = tile.out.row<T>(row);
    const T* const in[] = {tile.in[I].template row<T>(row)...};
    for (int64_t i = 0; i < columns; ++i) out[i] = F::of(Single<T>(in[I][i & moves[I]])...).raw;
  }
}

/// The elements of the first row, or else a vector's worth of the one that it repeats.
template <class T>
HWY_INLINE const T* vectors_of(const Plane& plane, T* repeated) {
  if (plane.column_bytes) return plane.row<T>(0);
  simd::Pack<T>(simd::hn::Set(typename simd::Pack<T>::Tag(), *plane.row<T>(0))).store(repeated);
  return repeated;
}

template <class F, class T, class... Pointers>
HWY_INLINE void compute_pack(size_t count, T* out, Pointers... in) {
  using V = simd::Pack<T>;
  const bool whole = count >= V::kLanes;
  const V result = F::of((HWY_LIKELY(whole) ? V::load(in) : V::load(in, count))...);
  HWY_LIKELY(whole) ? result.store(out) : result.store(out, count);
}

HWY_INLINE void prefetch_ahead(const void* address) {
  constexpr uintptr_t kDistance = 1024;
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kDistance));  // NOLINT
}

// The end of a row is a partial vector rather than scalar code, so no result depends on its position.
template <class F, class T, bool kIsCostly, size_t... I>
HWY_NOINLINE void loop_over_packs(const Tile& tile, std::index_sequence<I...>) {
  constexpr int64_t kLanes = simd::Pack<T>::kLanes;
  HWY_ALIGN T repeated[sizeof...(I)][kLanes];
  const int64_t columns = tile.columns, moves[] = {tile.in[I].column_bytes ? -1 : 0 ...};
  // Copies, which a vector's store cannot be thought to change.
  Plane to = tile.out, from[] = {tile.in[I]...};
  for (int64_t left = tile.rows; left > 0;
       --left, to.data += to.row_bytes, ((from[I].data += from[I].row_bytes), ...)) {
    T* const out = to.row<T>(0);
    const T* const in[] = {vectors_of(from[I], repeated[I])...};
    int64_t i = 0;
    // Only a cheap functor gains from a second copy, which need not ask whether the vector is whole.
    if constexpr (!kIsCostly)
      for (; i + kLanes <= columns; i += kLanes) compute_pack<F>(kLanes, out + i, in[I] + (i & moves[I])...);
    for (; i < columns; i += kLanes) {
      // A long formula fills the processor's window, which then reaches the next loads too late to hide them.
      if constexpr (kIsCostly) prefetch_ahead(out + i), (prefetch_ahead(in[I] + (i & moves[I])), ...);
      compute_pack<F>(columns - i, out + i, in[I] + (i & moves[I])...);
    }
  }
}

template <class F, unsigned kTraits, class T>
HWY_INLINE void loop_over(const Tile& tile) {
  if constexpr (HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)
    loop_over_packs<F, T, (kTraits & kCostly) != 0>(tile, InputsOf<F, simd::Pack<T>>());
  else
    loop_over_singles<F, T>(tile, InputsOf<F, Single<T>>());
}

// The functor still sees int64. Compilers vectorise a block of fixed length, in lanes as narrow as its elements.
template <class F, class T, size_t... I>
HWY_NOINLINE void loop_over_blocks(const Tile& tile, std::index_sequence<I...>) {
  constexpr int64_t kBlock = 128 / sizeof(T);
  const T largest = sizeof(T) == 1 && tile.out.dtype == kBool ? 1 : std::numeric_limits<T>::max();
  const auto compute = [largest](auto... x) {
    return std::min(static_cast<T>(F::of(Single<int64_t>(x)...).raw), largest);
  };
  T repeated[sizeof...(I)][kBlock];
  const int64_t columns = tile.columns, moves[] = {tile.in[I].column_bytes ? -1 : 0 ...};
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* const out = tile.out.row<T>(row);
    const T* in[] = {tile.in[I].template row<T>(row)...};
    for (size_t input = 0; input < sizeof...(I) && columns >= kBlock; ++input)
      if (!moves[input]) std::fill_n(repeated[input], kBlock, *std::exchange(in[input], repeated[input]));
    int64_t i = 0;
    for (; i + kBlock <= columns; i += kBlock) {
      const T* const from[] = {in[I] + (i & moves[I])...};
      T block[kBlock];
      for (int64_t j = 0; j < kBlock; ++j) block[j] = compute(from[I][j]...);
      std::memcpy(out + i, block, sizeof block);
    }
    for (; i < columns; ++i) out[i] = compute(in[I][i & moves[I]]...);
  }
}

template <class F, unsigned kTraits>
HWY_INLINE void loop_over_any(const Tile& tile) {
  const ScalarType dtype = tile.out.dtype;
  if constexpr ((kTraits & kReals) != 0) {
    if (dtype == kFloat) return loop_over<F, kTraits, float>(tile);
    if (dtype == kDouble) return loop_over<F, kTraits, double>(tile);
  }
  if constexpr ((kTraits & kIntegers) != 0) {
    constexpr InputsOf<F, Single<int64_t>> kInputs;
    if constexpr ((kTraits & kCostly) != 0)
      loop_over_singles<F, int64_t>(tile, kInputs);
    else if (dtype == kLong)
      loop_over_blocks<F, int64_t>(tile, kInputs);
    else if (dtype == kInt)
      loop_over_blocks<F, int32_t>(tile, kInputs);
    else
      loop_over_blocks<F, uint8_t>(tile, kInputs);
  }
}

}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
