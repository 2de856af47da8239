#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "lockstep/core/config.hpp"

// The remainder and the quotient of a division whose quotient is rounded to an integer. A kernel
// cannot throw, so for integers a divisor of 0 gives 0 for both.
namespace lockstep::detail::math {

/// Whether the quotient is so small that its product with `y` is exact in double.
LOCKSTEP_HOST_DEVICE inline bool has_short_quotient(float x, float y) {
  const bool is_finite = std::fabs(y) < INFINITY;
  return std::fabs(x) < (is_finite ? std::fabs(y) * 0x1p28F : 0);
}

/// This is kept out of line, since a GPU's kernel would otherwise have a copy for each lane and
/// function, and spill its registers.
template <class T>
__attribute__((noinline)) LOCKSTEP_HOST_DEVICE T real_remainder(T x, T y) {
  return std::fmod(x, y);
}

/// Returns the exact remainder with the sign of `x`. `IsShort` promises `has_short_quotient`, and
/// saves the library call that keeps a loop from being vectorised.
template <bool IsShort, class T>
LOCKSTEP_HOST_DEVICE T truncated_remainder(T x, T y) {
  if constexpr (IsShort) {
    const double quotient = static_cast<std::int32_t>(double{x} / y);
    return std::copysign(static_cast<T>(x - quotient * y), x);
  } else if constexpr (std::is_floating_point_v<T>) {
    return real_remainder(x, y);
  } else {
    // The least int64_t would overflow if it were divided by -1.
    const std::int64_t divisor = y;
    return static_cast<T>(divisor == 0 || divisor == -1 ? 0 : x % divisor);
  }
}

/// Whether the quotient that left this remainder was negative and inexact, and so was rounded up.
template <class T>
LOCKSTEP_HOST_DEVICE bool was_rounded_up([[maybe_unused]] T rest, [[maybe_unused]] T y) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return (y < 0 ? -rest : rest) < 0;
  }
}

/// Returns the remainder with the sign of `y`.
template <bool IsShort, class T>
LOCKSTEP_HOST_DEVICE T floored_remainder(T x, T y) {
  const T rest = truncated_remainder<IsShort>(x, y);
  return was_rounded_up(rest, y) ? static_cast<T>(rest + y) : rest;
}

/// Returns the quotient that belongs to `floored_remainder`. That is not always `floor(x / y)`,
/// since the division may round up to an integer, as 1 / 0.1 does.
template <bool IsShort, class T>
LOCKSTEP_HOST_DEVICE T floored_quotient(T x, T y) {
  const T rest = truncated_remainder<IsShort>(x, y);
  const T excess = was_rounded_up(rest, y) ? 1 : 0;
  if constexpr (std::is_floating_point_v<T>) {
    const T plain = x / y;
    return y == 0 ? plain : std::copysign(std::rint((x - rest) / y - excess), plain);
  } else {
    const std::int64_t divisor = y;
    if (divisor == -1) return static_cast<T>(0 - static_cast<std::uint64_t>(x));
    return static_cast<T>(divisor == 0 ? 0 : x / divisor - excess);
  }
}

}  // namespace lockstep::detail::math
