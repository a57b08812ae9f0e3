// Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3") and the float32 distributions. Nothing
// here uses MulAdd, which rounds differently from one target to another, so a seed means the same on every machine.

#include "cpu/random/philox.h"

#include <numbers>

#include "cpu/simd/simd_choice.h"
#include "pullback/kernels/internal/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/random/philox.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::philox::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kRandomGroup / 2>;
using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using V = hn::Vec<Floats>;

using Blocks = hn::CappedTag<uint64_t, 8>;

// The full product of each lane's lower half.
HWY_INLINE hn::Vec<Blocks> lower_times(hn::Vec<Blocks> x, uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Blocks(), (hn::GetLane(x) & 0xFFFFFFFFu) * factor);
#else
  const hn::Repartition<uint32_t, Blocks> halves;
  return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, factor));
#endif
}

// A lane is a block. Each of its words lives in the lower half of 64 bits.
void blocks(PhiloxState philox_state, uint64_t first, int64_t count, uint32_t* words) {
  const Blocks d;
  const auto lower = hn::Set(d, 0xFFFFFFFFu);
  constexpr int kRounds = 10;
  uint64_t keys[kRounds][2];
  for (uint32_t round = 0; round < kRounds; ++round) {
    keys[round][0] = static_cast<uint32_t>(philox_state.seed) + round * 0x9E3779B9u;
    keys[round][1] = static_cast<uint32_t>(philox_state.seed >> 32) + round * 0xBB67AE85u;
  }
  const auto step = hn::Set(d, hn::Lanes(d));
  auto counter = hn::Iota(d, first);
  for (int64_t i = 0; i < count; i += hn::Lanes(d), counter = hn::Add(counter, step)) {
    auto x0 = counter, x1 = hn::ShiftRight<32>(counter);
    auto x2 = hn::Set(d, philox_state.number), x3 = hn::Set(d, philox_state.number >> 32);
#pragma GCC unroll 10
    for (const auto& key : keys) {
      const auto product0 = lower_times(x0, 0xD2511F53u);
      const auto product1 = lower_times(x2, 0xCD9E8D57u);
      x0 = hn::Xor(hn::ShiftRight<32>(product1), hn::Xor(x1, hn::Set(d, key[0])));
      x2 = hn::Xor(hn::ShiftRight<32>(product0), hn::Xor(x3, hn::Set(d, key[1])));
      x1 = product1, x3 = product0;
    }
    HWY_ALIGN uint64_t pairs[16];
    hn::StoreInterleaved2(hn::Or(hn::And(x0, lower), hn::ShiftLeft<32>(x1)),
                          hn::Or(hn::And(x2, lower), hn::ShiftLeft<32>(x3)), d, pairs);
    __builtin_memcpy(words + 4 * i, pairs, 16 * hn::Lanes(d));
  }
}

HWY_INLINE V splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE V times_plus(V a, V b, float c) { return hn::Add(hn::Mul(a, b), splat(c)); }

// The coefficients start with the constant one.
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0)
    return splat(first);
  else
    return times_plus(polynomial(x, rest...), x, first);
}

template <int kBits>
HWY_INLINE hn::Vec<Integers> upper_bits(const uint32_t* words) {
  return hn::BitCast(Integers(), hn::ShiftRight<32 - kBits>(hn::LoadU(Words(), words)));
}

// -log(u) for a uniform u strictly between zero and one.
HWY_INLINE V standard_exponential(const uint32_t* words) {
  const V u = hn::Min(times_plus(hn::ConvertTo(Floats(), upper_bits<31>(words)), splat(0x1p-31f), 0x1p-32f),
                      splat(1 - 0x1p-24f));
  // u = m 2^e with m within a factor of sqrt(2) of one, and log(m) = 2 atanh((m - 1) / (m + 1)).
  const auto bits = hn::BitCast(Integers(), u);
  const auto e = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(Integers(), splat(std::numbers::sqrt2_v<float> / 2))));
  const V m = hn::BitCast(Floats(), hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const V s = hn::Div(hn::Sub(splat(1), m), hn::Add(splat(1), m)), z = hn::Mul(s, s);
  const V series = polynomial(z, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  return hn::Sub(hn::Mul(s, series), hn::Mul(hn::ConvertTo(Floats(), e), splat(std::numbers::ln2_v<float>)));
}

void uniform(const uint32_t* words, int64_t count, float* out, float low, float high, float highest) {
  for (int64_t i = 0; i < count; i += hn::Lanes(Floats())) {
    const V unit = hn::Mul(hn::ConvertTo(Floats(), upper_bits<24>(words + i)), splat(0x1p-24f));
    hn::StoreU(hn::Min(times_plus(unit, splat(high - low), low), splat(highest)), Floats(), out + i);
  }
}

// Box and Muller: the first half of a group gives the radii and the second half the angles.
void normal(const uint32_t* words, int64_t count, float* out, float mean, float deviation) {
  constexpr int64_t kHalf = kRandomGroup / 2;
  for (int64_t group = 0; group < count; group += kRandomGroup)
    for (int64_t i = group; i < group + kHalf; i += hn::Lanes(Floats())) {
      const V energy = standard_exponential(words + i);
      // The upper bits give an angle within 45 degrees of zero, and the two lowest carry it to any quadrant.
      const auto word = hn::LoadU(Words(), words + i + kHalf);
      const V radius = hn::Xor(hn::Mul(hn::Sqrt(hn::Add(energy, energy)), splat(deviation)),
                               hn::BitCast(Floats(), hn::ShiftLeft<31>(word)));
      const auto swaps = hn::RebindMask(Floats(), hn::TestBit(word, hn::Set(Words(), 2)));
      const V x = hn::Mul(
          hn::ConvertTo(Floats(), hn::Or(hn::ShiftRight<7>(hn::BitCast(Integers(), word)), hn::Set(Integers(), 1))),
          splat(0x1p-26f * std::numbers::pi_v<float>));
      const V z = hn::Mul(x, x);
      const V sine = hn::Mul(x, polynomial(z, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880));
      const V cosine = polynomial(z, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320);
      hn::StoreU(times_plus(radius, hn::IfThenElse(swaps, sine, cosine), mean), Floats(), out + i);
      hn::StoreU(times_plus(radius, hn::IfThenElse(swaps, cosine, sine), mean), Floats(), out + i + kHalf);
    }
}

void exponential(const uint32_t* words, int64_t count, float* out, float mean) {
  for (int64_t i = 0; i < count; i += hn::Lanes(Floats()))
    hn::StoreU(hn::Mul(standard_exponential(words + i), splat(mean)), Floats(), out + i);
}

void bernoulli(const uint32_t* words, int64_t count, float* out, int32_t last_hit, float value) {
  for (int64_t i = 0; i < count; i += hn::Lanes(Floats())) {
    const auto misses = hn::Gt(upper_bits<31>(words + i), hn::Set(Integers(), last_hit));
    hn::StoreU(hn::IfThenZeroElse(hn::RebindMask(Floats(), misses), splat(value)), Floats(), out + i);
  }
}

}  // namespace pullback::kernels::philox::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace philox {

HWY_EXPORT(blocks);
HWY_EXPORT(uniform);
HWY_EXPORT(normal);
HWY_EXPORT(exponential);
HWY_EXPORT(bernoulli);

void to_uniform(const uint32_t* words, int64_t count, float* out, float low, float high, float highest) {
  PULLBACK_FOR_TARGET(uniform)(words, count, out, low, high, highest);
}

void to_normal(const uint32_t* words, int64_t count, float* out, float mean, float deviation) {
  PULLBACK_FOR_TARGET(normal)(words, count, out, mean, deviation);
}

void to_exponential(const uint32_t* words, int64_t count, float* out, float mean) {
  PULLBACK_FOR_TARGET(exponential)(words, count, out, mean);
}

void to_bernoulli(const uint32_t* words, int64_t count, float* out, int32_t last_hit, float value) {
  PULLBACK_FOR_TARGET(bernoulli)(words, count, out, last_hit, value);
}

}  // namespace philox

void philox_blocks(PhiloxState philox_state, uint64_t first, int64_t count, uint32_t* words) {
  using namespace philox;
  PULLBACK_FOR_TARGET(blocks)(philox_state, first, count, words);
}

}  // namespace pullback::kernels
#endif
