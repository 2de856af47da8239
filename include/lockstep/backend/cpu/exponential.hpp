#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "lockstep/backend/cpu/simd.hpp"

// exp and tanh of float with no call and no branch, so that loops over them vectorise. Both are
// within three units in the last place.
namespace lockstep::detail::cpu {

/// `condition ? x : y` by masks.
LOCKSTEP_INLINE inline float chosen(bool condition, float x, float y) {
  return std::bit_cast<float>(std::bit_cast<std::int32_t>(kept_if(condition, x)) |
                              std::bit_cast<std::int32_t>(kept_if(!condition, y)));
}

LOCKSTEP_INLINE inline float power_of_two(std::int32_t exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23U);
}

/// exp(x) = 2^exponent * (1 + excess), for |x| up to a few hundred.
struct SplitExponential {
  std::int32_t exponent;
  float excess;

  LOCKSTEP_INLINE explicit SplitExponential(float x) {
    constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
    constexpr float ln2_high = 0x1.62e4p-1F;  // Short enough for its multiples to be exact.
    constexpr auto ln2_low = static_cast<float>(0.6931471805599453 - ln2_high);
    exponent = static_cast<std::int16_t>(std::bit_cast<std::int32_t>(x * 1.442695F + rounder));
    const auto n = static_cast<float>(exponent);
    const float r = x - n * ln2_high - n * ln2_low;
    const float tail = 1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040)));
    excess = r + r * r * (1.F / 2 + r * (1.F / 6 + r * tail));
  }
};

LOCKSTEP_INLINE inline double exponential(double x) { return std::exp(x); }

LOCKSTEP_INLINE inline float exponential(float x) {
  const bool vanishes = x < -104;
  const SplitExponential e(chosen(x > 89, 89, kept_if(!vanishes, x)));
  const std::int32_t half = e.exponent >> 1;  // Two factors reach infinity and the subnormals.
  return kept_if(!vanishes, (1 + e.excess) * power_of_two(half) * power_of_two(e.exponent - half));
}

LOCKSTEP_INLINE inline float hyperbolic_tangent(float x) {
  const float size = std::fabs(x);
  const SplitExponential e(2 * chosen(size > 10, 10, size));
  const float scale = power_of_two(e.exponent);
  const float exp_minus_one = scale * e.excess + (scale - 1);
  return std::copysign(exp_minus_one / (exp_minus_one + 2), x);
}

}  // namespace lockstep::detail::cpu
