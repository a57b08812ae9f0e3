// The vocabulary of per-target code. Include it after <hwy/foreach_target.h>, which compiles it once for each target.
#if defined(PULLBACK_CPU_SIMD_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_SIMD_H
#undef PULLBACK_CPU_SIMD_H
#else
#define PULLBACK_CPU_SIMD_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstring>
#include <limits>

/// Whatever takes or returns a vector is inlined, since compilers disagree on how to pass one. GCC does not give
/// friends and lambdas the surrounding target, so they need HWY_ATTR as well.
#define PULLBACK_SIMD HWY_ATTR HWY_INLINE

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE::simd {

namespace hn = hwy::HWY_NAMESPACE;

/// Masked loads and stores leave the memory of the other lanes alone, although a sanitizer cannot tell.
inline constexpr bool kMasksMemory = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && HWY_IS_ASAN + HWY_IS_MSAN == 0;

/// Loads `count` lanes, at most a vector's, and zeros the rest. No other memory is touched.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, size_t count) {
  if constexpr (kMasksMemory && sizeof(*from) >= 4) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    std::memcpy(lanes, from, count * sizeof(*from));
    return hn::LoadU(d, lanes);
  }
}

/// Copies fewer than twice `kPiece` elements, with a move of fixed size for each bit of `count`.
template <size_t kPiece, class T>
HWY_INLINE void copy_in_pieces(T* to, const T* from, size_t count) {
  if (count & kPiece) {
    const size_t done = count & ~(2 * kPiece - 1);
    std::memcpy(to + done, from + done, kPiece * sizeof(T));
  }
  if constexpr (kPiece > 1) copy_in_pieces<kPiece / 2>(to, from, count);
}

template <class D>
HWY_INLINE void store_first(hn::Vec<D> value, D d, hn::TFromD<D>* to, size_t count) {
  // AVX2's masked store is slow on many AMD processors.
  if constexpr (kMasksMemory && HWY_TARGET != HWY_AVX2 && sizeof(*to) >= 4) {
    hn::BlendedStore(value, hn::FirstN(d, count), d, to);
  } else {
    constexpr size_t kLanes = hn::MaxLanes(D());
    hn::TFromD<D> lanes[kLanes];
    hn::StoreU(value, d, lanes);
    copy_in_pieces<kLanes>(to, lanes, count < kLanes ? count : kLanes);
  }
}

/// A full vector of floats or doubles that reads like a number: `select(x > 0, x, x * 0.1)`.
template <class T>
struct Pack {
  using Lane = T;
  using Tag = hn::ScalableTag<T>;
  using Raw = hn::Vec<Tag>;
  static constexpr size_t kLanes = hn::MaxLanes(Tag());

  struct Mask {
    hn::Mask<Tag> raw;

    friend PULLBACK_SIMD Mask operator&&(Mask a, Mask b) { return {hn::And(a.raw, b.raw)}; }
    friend PULLBACK_SIMD Mask operator||(Mask a, Mask b) { return {hn::Or(a.raw, b.raw)}; }
    friend PULLBACK_SIMD Mask operator^(Mask a, Mask b) { return {hn::Xor(a.raw, b.raw)}; }
    friend PULLBACK_SIMD Mask operator!(Mask a) { return {hn::Not(a.raw)}; }
    friend PULLBACK_SIMD bool any(Mask a) { return !hn::AllFalse(Tag(), a.raw); }
    friend PULLBACK_SIMD bool all(Mask a) { return hn::AllTrue(Tag(), a.raw); }
  };

  Raw raw;

  PULLBACK_SIMD Pack(Raw vector) : raw(vector) {}
  PULLBACK_SIMD Pack(double number) : raw(hn::Set(Tag(), static_cast<T>(number))) {}

  static PULLBACK_SIMD Pack load(const T* from) { return hn::LoadU(Tag(), from); }
  static PULLBACK_SIMD Pack load(const T* from, size_t count) { return load_first(Tag(), from, count); }
  PULLBACK_SIMD void store(T* to) const { hn::StoreU(raw, Tag(), to); }
  PULLBACK_SIMD void store(T* to, size_t count) const { store_first(raw, Tag(), to, count); }

  friend PULLBACK_SIMD Pack operator+(Pack a, Pack b) { return hn::Add(a.raw, b.raw); }
  friend PULLBACK_SIMD Pack operator-(Pack a, Pack b) { return hn::Sub(a.raw, b.raw); }
  friend PULLBACK_SIMD Pack operator*(Pack a, Pack b) { return hn::Mul(a.raw, b.raw); }
  friend PULLBACK_SIMD Pack operator/(Pack a, Pack b) { return hn::Div(a.raw, b.raw); }
  friend PULLBACK_SIMD Pack operator-(Pack a) { return hn::Neg(a.raw); }
  /// `a * b + c`, rounded once where the target can.
  friend PULLBACK_SIMD Pack mul_add(Pack a, Pack b, Pack c) { return hn::MulAdd(a.raw, b.raw, c.raw); }

  friend PULLBACK_SIMD Mask operator==(Pack a, Pack b) { return {hn::Eq(a.raw, b.raw)}; }
  // Highway's own is false for NaN.
  friend PULLBACK_SIMD Mask operator!=(Pack a, Pack b) { return {hn::Not(hn::Eq(a.raw, b.raw))}; }
  friend PULLBACK_SIMD Mask operator<(Pack a, Pack b) { return {hn::Lt(a.raw, b.raw)}; }
  friend PULLBACK_SIMD Mask operator<=(Pack a, Pack b) { return {hn::Le(a.raw, b.raw)}; }
  friend PULLBACK_SIMD Mask operator>(Pack a, Pack b) { return {hn::Gt(a.raw, b.raw)}; }
  friend PULLBACK_SIMD Mask operator>=(Pack a, Pack b) { return {hn::Ge(a.raw, b.raw)}; }
  friend PULLBACK_SIMD Mask is_nan(Pack a) { return {hn::IsNaN(a.raw)}; }
  friend PULLBACK_SIMD Mask is_inf(Pack a) { return abs(a) == std::numeric_limits<T>::infinity(); }
  friend PULLBACK_SIMD Mask is_finite(Pack a) { return abs(a) < std::numeric_limits<T>::infinity(); }
  friend PULLBACK_SIMD Mask sign_bit(Pack a) { return copy_sign(1, a) < 0; }

  friend PULLBACK_SIMD Pack select(Mask mask, Pack yes, Pack no) { return hn::IfThenElse(mask.raw, yes.raw, no.raw); }
  /// Cheaper than `select` against zero.
  friend PULLBACK_SIMD Pack zero_if(Mask mask, Pack no) { return hn::IfThenZeroElse(mask.raw, no.raw); }
  friend PULLBACK_SIMD Pack zero_unless(Mask mask, Pack yes) { return hn::IfThenElseZero(mask.raw, yes.raw); }
  /// These give `a` if either is NaN, as x86's instructions do with their second operand.
  friend PULLBACK_SIMD Pack at_least(Pack a, Pack bound) {
    return kOrderedExtremes ? Pack(hn::Max(bound.raw, a.raw)) : select(bound > a, bound, a);
  }
  friend PULLBACK_SIMD Pack at_most(Pack a, Pack bound) {
    return kOrderedExtremes ? Pack(hn::Min(bound.raw, a.raw)) : select(bound < a, bound, a);
  }

  friend PULLBACK_SIMD Pack abs(Pack a) { return hn::AndNot(hn::SignBit(Tag()), a.raw); }
  friend PULLBACK_SIMD Pack copy_sign(Pack magnitude, Pack sign) { return hn::CopySign(magnitude.raw, sign.raw); }
  friend PULLBACK_SIMD Pack sqrt(Pack a) { return hn::Sqrt(a.raw); }
  friend PULLBACK_SIMD Pack floor(Pack a) { return hn::Floor(a.raw); }
  friend PULLBACK_SIMD Pack ceil(Pack a) { return hn::Ceil(a.raw); }
  friend PULLBACK_SIMD Pack trunc(Pack a) { return hn::Trunc(a.raw); }
  friend PULLBACK_SIMD Pack round_to_even(Pack a) { return hn::Round(a.raw); }

  static constexpr bool kOrderedExtremes = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
};

/// Applies a function of numbers to each lane.
template <class T>
HWY_INLINE Pack<T> each_lane(T (*function)(T), Pack<T> x) {
  T lanes[Pack<T>::kLanes];
  x.store(lanes);
  for (T& lane : lanes) lane = function(lane);
  return Pack<T>::load(lanes);
}

template <class T>
HWY_INLINE Pack<T> each_lane(T (*function)(T, T), Pack<T> x, Pack<T> y) {
  T first[Pack<T>::kLanes], second[Pack<T>::kLanes];
  x.store(first), y.store(second);
  for (size_t lane = 0; lane < Pack<T>::kLanes; ++lane) first[lane] = function(first[lane], second[lane]);
  return Pack<T>::load(first);
}

}  // namespace pullback::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
