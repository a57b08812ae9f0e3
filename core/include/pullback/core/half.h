#pragma once

#include <bit>
#include <cstdint>

#pragma GCC visibility push(default)
namespace pullback {

/// IEEE binary16. Arithmetic goes through float; conversion rounds to nearest, ties to even.
struct Half {
  uint16_t x;

  Half() = default;
  constexpr Half(float value) : x(narrow(value)) {}
  constexpr operator float() const {
    const uint32_t sign = (x & 0x8000u) << 16, magnitude = x & 0x7fffu;
    if (magnitude >= 0x7c00u) return std::bit_cast<float>(sign | 0x7f800000u | magnitude << 13);
    if (magnitude >= 0x400u) return std::bit_cast<float>(sign | ((magnitude << 13) + kBiasGap));
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f));
  }

 private:
  static constexpr uint32_t kBiasGap = (127u - 15u) << 23;

  static constexpr uint16_t narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t sign = bits >> 16 & 0x8000u, magnitude = bits & 0x7fffffffu;
    if (magnitude > 0x7f800000u) return sign | 0x7e00u;
    if (magnitude >= std::bit_cast<uint32_t>(65520.0f)) return sign | 0x7c00u;
    // Floats near one half are spaced like subnormal halves, so the addition does the rounding.
    if (magnitude < std::bit_cast<uint32_t>(0x1p-14f))
      return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) & 0x7ffu);
    return sign | (magnitude - kBiasGap + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
  }
};

/// The upper half of a float. Arithmetic goes through float; conversion rounds to nearest, ties to even.
struct BFloat16 {
  uint16_t x;

  BFloat16() = default;
  constexpr BFloat16(float value) : x(narrow(std::bit_cast<uint32_t>(value))) {}
  constexpr operator float() const { return std::bit_cast<float>(uint32_t{x} << 16); }

 private:
  static constexpr uint16_t narrow(uint32_t bits) {
    if ((bits & 0x7fffffffu) > 0x7f800000u) return 0x7fc0u;
    return (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
  }
};

}  // namespace pullback
#pragma GCC visibility pop
