// f16 and bf16 as bit patterns, written without branches that would stop a loop from vectorising.
#pragma once

#include <bit>
#include <cstdint>

namespace gpusim {

inline constexpr uint32_t kInfinityBits = 0x7f800000, kHalfNan = 0x7fff;

inline float from_f16(uint32_t half) {
  const uint32_t magnitude = half & 0x7fff;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24f);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000) << 16);
}

inline float from_bf16(uint32_t half) { return std::bit_cast<float>(half << 16); }

// Both round to nearest, ties to even.
inline uint32_t to_f16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t half = magnitude < 0x38800000 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return magnitude > kInfinityBits ? kHalfNan : half | (bits >> 16 & 0x8000);
}

inline uint32_t to_bf16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > kInfinityBits ? kHalfNan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace gpusim
