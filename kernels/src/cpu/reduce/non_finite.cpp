#include "pullback/kernels/internal/non_finite.h"

#include <atomic>
#include <cstring>

#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/strided_iterator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce/non_finite.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Adding one to an exponent of all ones carries into the sign's place. That holds for each float in a 64-bit word,
// whatever its width, so one loop serves every dtype. Returns the union of the sums over as many words as it read.
uint64_t exponent_carries(const char* data, int64_t bytes, uint64_t exponents, uint64_t ones, int64_t& read) {
  const hn::ScalableTag<uint64_t> d;
  const auto step = static_cast<int64_t>(hn::Lanes(d) * sizeof(uint64_t));
  const auto mask = hn::Set(d, exponents), one = hn::Set(d, ones);
  auto even = hn::Zero(d), odd = hn::Zero(d);
  int64_t at = 0;
  for (; at + 2 * step <= bytes; at += 2 * step) {
    even = hn::Or(even, hn::Add(hn::And(hn::LoadU(d, reinterpret_cast<const uint64_t*>(data + at)), mask), one));
    odd = hn::Or(odd, hn::Add(hn::And(hn::LoadU(d, reinterpret_cast<const uint64_t*>(data + at + step)), mask), one));
  }
  read = at;
  uint64_t lanes[hn::MaxLanes(d)], all = 0;
  hn::StoreU(hn::Or(even, odd), d, lanes);
  for (size_t lane = 0; lane < hn::Lanes(d); ++lane) all |= lanes[lane];
  return all;
}

}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(exponent_carries);

constexpr int64_t kGrain = 1 << 16;

// Repeated to fill 64 bits.
uint64_t exponent_bits(ScalarType dtype) {
  return dtype == kDouble  ? 0x7ff0000000000000
         : dtype == kFloat ? 0x7f8000007f800000
         : dtype == kHalf  ? 0x7c007c007c007c00
                           : 0x7f807f807f807f80;
}

template <class Visitor>
auto visit_bits(ScalarType dtype, Visitor visit) {
  if (dtype == kDouble) return visit.template operator()<uint64_t>();
  return dtype == kFloat ? visit.template operator()<uint32_t>() : visit.template operator()<uint16_t>();
}

template <class Bits>
Bits bits_at(const char* address) {
  Bits bits;
  std::memcpy(&bits, address, sizeof bits);
  return bits;
}

template <class Bits>
bool run_is_finite(const char* data, int64_t count, int64_t stride, uint64_t exponents) {
  int64_t done = 0;
  if (stride == sizeof(Bits) && count >= 32) {
    const auto misalignment = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % 8 / sizeof(Bits));
    if (!run_is_finite<Bits>(data, misalignment, stride, exponents)) return false;
    const uint64_t ones = exponents & ~(exponents << 1), signs = exponents + ones;
    const uint64_t carries = PULLBACK_FOR_TARGET(exponent_carries)(
        data + misalignment * stride, (count - misalignment) * stride, exponents, ones, done);
    if (carries & signs) return false;
    done = done / stride + misalignment;
  }
  const auto exponent = static_cast<Bits>(exponents);
  for (const int64_t end = stride == 0 && count > 0 ? 1 : count; done < end; ++done)
    if ((bits_at<Bits>(data + done * stride) & exponent) == exponent) return false;
  return true;
}

bool all_finite_on_host(const View& view) {
  const uint64_t exponents = exponent_bits(view.dtype());
  return visit_bits(view.dtype(), [&]<class Bits> {
    if (view.geometry->is_dense() && view.numel() < 2 * kGrain)
      return run_is_finite<Bits>(view.as<char>(), view.numel(), sizeof(Bits), exponents);
    std::atomic<bool> finite{true};
    StridedIterator({&view}, StridedIterator::Order::Memory)
        .parallel_for_each(kGrain, [&](const StridedIterator::Run& run) {
          if (!run_is_finite<Bits>(run.data[0], run.count, run.strides[0], exponents)) finite = false;
        });
    return finite.load();
  });
}

Census census_on_host(const View& view) {
  Census census;
  visit_bits(view.dtype(), [&]<class Bits> {
    const auto infinity = static_cast<Bits>(exponent_bits(view.dtype()));
    StridedIterator({&view}, StridedIterator::Order::Logical).for_each([&](const StridedIterator::Run& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        const Bits magnitude = bits_at<Bits>(run.data[0] + i * run.strides[0]) & static_cast<Bits>(~Bits{0}) >> 1;
        if (magnitude < infinity) continue;
        Census::Tally& tally = magnitude == infinity ? census.infinities : census.nans;
        if (tally.count++ == 0) tally.first = run.position + i;
      }
    });
  });
  return census;
}

}  // namespace

PULLBACK_KERNEL(all_finite, all_finite_on_host);

PULLBACK_KERNEL(take_census,
                [](const View& view) { return all_finite_on_host(view) ? Census{} : census_on_host(view); });

}  // namespace pullback::kernels
#endif
