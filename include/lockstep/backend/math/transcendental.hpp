#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "lockstep/core/config.hpp"

// Defines exp, expm1, log, tanh, erf and atan2. The versions for float on the host make no library
// call and take no branch, so that loops over them vectorise. They are accurate to three units in
// the last place. Double, and all code on a GPU, uses the standard functions.
namespace lockstep::detail::math {

template <class T>
LOCKSTEP_HOST_DEVICE T exponential(T x) {
  return std::exp(x);
}
/// Is exp(x) for an `x` that is not positive, as in a softmax. It may give 0 below 2e-38, which is
/// cheaper.
template <class T>
LOCKSTEP_HOST_DEVICE T exponential_below_one(T x) {
  return std::exp(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T logarithm(T x) {
  return std::log(x);
}
/// Is log(1 + x) for an `x` from -0.3 to 1.
template <class T>
LOCKSTEP_HOST_DEVICE T log1p_below_one(T x) {
  return std::log1p(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T hyperbolic_tangent(T x) {
  return std::tanh(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T error_function(T x) {
  return std::erf(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T exponential_minus_one(T x) {
  return std::expm1(x);
}
template <class T>
LOCKSTEP_HOST_DEVICE T arc_tangent(T y, T x) {
  return std::atan2(y, x);
}

#ifndef __CUDA_ARCH__

/// Returns `condition ? x : y`. It uses a bit mask, which the compiler cannot turn back into a
/// branch.
inline float chosen(bool condition, float x, float y) {
  const std::int32_t mask = -static_cast<std::int32_t>(condition);
  return std::bit_cast<float>((std::bit_cast<std::int32_t>(x) & mask) |
                              (std::bit_cast<std::int32_t>(y) & ~mask));
}

inline float polynomial(float /*x*/, float constant) { return constant; }

/// Evaluates a polynomial by Horner's rule. The coefficients start with the constant term.
template <class... Higher>
inline float polynomial(float x, float constant, Higher... higher) {
  return constant + x * polynomial(x, higher...);
}

inline float power_of_two(std::int32_t exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23U);
}

/// This part of ln 2 has so few bits that its multiples are exact.
inline constexpr float ln2_high = 0x1.62e4p-1F;
inline constexpr auto ln2_low = static_cast<float>(0.6931471805599453 - ln2_high);

/// Splits exp(x) into `2^exponent * (1 + excess)`. It is valid for |x| up to a few hundred.
struct SplitExponential {
  std::int32_t exponent;
  float excess;

  explicit SplitExponential(float x) {
    // Adding this constant to a float leaves the nearest integer in the low bits.
    constexpr float rounder = 0x1.8p23F;
    exponent = static_cast<std::int16_t>(std::bit_cast<std::int32_t>(x * 1.442695F + rounder));
    const auto n = static_cast<float>(exponent);
    const float r = x - n * ln2_high - n * ln2_low;
    excess =
        r + r * r * polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  }
};

template <>
LOCKSTEP_HOST_DEVICE inline float exponential(float x) {
  const bool vanishes = x < -104;
  const SplitExponential e(chosen(x > 89, 89, chosen(vanishes, 0, x)));
  // Scaling in two steps lets the result reach infinity and the subnormals.
  const std::int32_t half = e.exponent >> 1;
  return chosen(vanishes, 0, (1 + e.excess) * power_of_two(half) * power_of_two(e.exponent - half));
}

template <>
LOCKSTEP_HOST_DEVICE inline float exponential_below_one(float x) {
  const bool vanishes = x < -87;
  const SplitExponential e(chosen(vanishes, 0, x));
  return chosen(vanishes, 0, (1 + e.excess) * power_of_two(e.exponent));
}

/// This sums the series of 2 atanh(s) for s = x / (2 + x). Its first term is x - s x.
template <>
LOCKSTEP_HOST_DEVICE inline float log1p_below_one(float x) {
  const float s = x / (2 + x);
  const float rest =
      polynomial(s * s, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9, 2.F / 11, 2.F / 13, 2.F / 15);
  return x - s * (x - s * s * rest);
}

/// This splits x into a power of two and a factor between the roots of a half and of two.
template <>
LOCKSTEP_HOST_DEVICE inline float logarithm(float x) {
  using Limits = std::numeric_limits<float>;
  constexpr std::uint32_t root_of_half = 0x3f3504f3;
  const bool is_subnormal = x < Limits::min();
  const std::uint32_t bits =
      std::bit_cast<std::uint32_t>(chosen(is_subnormal, x * 0x1p23F, x)) - root_of_half;
  const float exponent =
      static_cast<float>(static_cast<std::int32_t>(bits) >> 23) - chosen(is_subnormal, 23, 0);
  const auto factor = std::bit_cast<float>((bits & 0x7fffffU) + root_of_half);
  const float finite = exponent * ln2_high + (log1p_below_one(factor - 1) + exponent * ln2_low);
  return chosen(x > 0, chosen(x == Limits::infinity(), x, finite),
                chosen(x == 0, -Limits::infinity(), Limits::quiet_NaN()));
}

template <>
LOCKSTEP_HOST_DEVICE inline float hyperbolic_tangent(float x) {
  const float size = std::fabs(x);
  const SplitExponential e(2 * chosen(size > 10, 10, size));
  const float scale = power_of_two(e.exponent);
  const float exp_minus_one = scale * e.excess + (scale - 1);
  return std::copysign(exp_minus_one / (exp_minus_one + 2), x);
}

/// The polynomials are least-squares fits of erf(x) / x on [0, 1], and of log(erfc(x)) on [1, 4].
template <>
LOCKSTEP_HOST_DEVICE inline float error_function(float x) {
  const float size = chosen(std::fabs(x) > 4, 4, std::fabs(x));
  const float ratio = polynomial(size * size, 1.12837911F, -0.37612626F, 0.112835974F,
                                 -0.0268543288F, 0.00518931216F, -0.000801885501F, 7.88249672e-05F);
  const SplitExponential rest(polynomial(size - 1, -1.84960556F, -2.63896751F, -0.843108654F,
                                         -0.0415558517F, 0.0100300573F, -0.00199492066F,
                                         0.000281192159F, -2.01600997e-05F));
  return std::copysign(
      chosen(size < 1, size * ratio, 1 - (1 + rest.excess) * power_of_two(rest.exponent)), x);
}

template <>
LOCKSTEP_HOST_DEVICE inline float exponential_minus_one(float x) {
  const SplitExponential e(chosen(x > 89, 89, chosen(x < -20, -20, x)));
  // Half of the scale is finite even where the result is about to overflow.
  const float half = power_of_two(e.exponent - 1);
  return std::copysign(chosen(e.exponent == 0, e.excess, 2 * (half * e.excess + (half - 0.5F))), x);
}

/// Symmetries reduce the angle to at most pi / 8, where nine terms of the Taylor series suffice.
template <>
LOCKSTEP_HOST_DEVICE inline float arc_tangent(float y, float x) {
  constexpr float pi = 3.14159265F;
  const bool is_steep = std::fabs(y) > std::fabs(x);
  const float low = std::fabs(chosen(is_steep, x, y));
  const float high = std::fabs(chosen(is_steep, y, x));
  // Two zeros or two infinities have no quotient.
  const float slope = chosen(low == high, chosen(high == 0, 0, 1), low / high);
  const bool is_turned = slope > 0.41421356F;
  const float t = chosen(is_turned, (slope - 1) / (slope + 1), slope);
  const float series = polynomial(t * t, -1.F / 3, 1.F / 5, -1.F / 7, 1.F / 9, -1.F / 11, 1.F / 13,
                                  -1.F / 15, 1.F / 17);
  const float flat = chosen(is_turned, pi / 4, 0) + (t + t * t * t * series);
  const float acute = chosen(is_steep, pi / 2 - flat, flat);
  return std::copysign(chosen(std::bit_cast<std::int32_t>(x) < 0, pi - acute, acute), y);
}

#endif

}  // namespace lockstep::detail::math
