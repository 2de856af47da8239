#pragma once

#include <cstdint>
#include <limits>

#include "lockstep/core/from_bits.hpp"

namespace lockstep {

/// A 16-bit real that is the upper half of a float, laid out as CUDA's `__nv_bfloat16`. Arithmetic
/// on it converts to float.
struct bfloat16 {
  std::uint16_t bits;  ///< The sign, 8 bits of exponent and 7 of fraction.

  bfloat16() = default;

  /// Rounds to the nearest value, ties to even.
  LOCKSTEP_HOST_DEVICE constexpr bfloat16(float value) : bits(rounded(value)) {}

  // Code on a GPU cannot call `std::bit_cast`, so this file uses the builtin behind it.
  /// Converts exactly.
  LOCKSTEP_HOST_DEVICE constexpr operator float() const {
    return __builtin_bit_cast(float, static_cast<std::uint32_t>(bits) << 16U);
  }

 private:
  LOCKSTEP_HOST_DEVICE static constexpr std::uint16_t rounded(float value) {
    const auto word = __builtin_bit_cast(std::uint32_t, value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t nearest = word + 0x7fffU + ((word >> 16U) & 1U);
    return static_cast<std::uint16_t>(is_nan ? 0x7fc0U : nearest >> 16U);
  }
};

}  // namespace lockstep

/// A bfloat16 has the exponents and the special values of a float, so those members are inherited.
template <>
struct std::numeric_limits<lockstep::bfloat16> : std::numeric_limits<float> {
 private:
  using T = lockstep::bfloat16;

  LOCKSTEP_HOST_DEVICE static constexpr T from(std::uint16_t bits) noexcept {
    return lockstep::detail::from_bits<T>(bits);
  }

 public:
  static constexpr bool is_iec559 = false;
  static constexpr int digits = 8;
  static constexpr int digits10 = 2;
  static constexpr int max_digits10 = 4;

  LOCKSTEP_HOST_DEVICE static constexpr T min() noexcept { return from(0x0080); }
  LOCKSTEP_HOST_DEVICE static constexpr T max() noexcept { return from(0x7f7f); }
  LOCKSTEP_HOST_DEVICE static constexpr T lowest() noexcept { return from(0xff7f); }
  LOCKSTEP_HOST_DEVICE static constexpr T epsilon() noexcept { return from(0x3c00); }
  LOCKSTEP_HOST_DEVICE static constexpr T round_error() noexcept { return from(0x3f00); }
  LOCKSTEP_HOST_DEVICE static constexpr T infinity() noexcept { return from(0x7f80); }
  LOCKSTEP_HOST_DEVICE static constexpr T quiet_NaN() noexcept { return from(0x7fc0); }
  LOCKSTEP_HOST_DEVICE static constexpr T signaling_NaN() noexcept { return from(0x7fa0); }
  LOCKSTEP_HOST_DEVICE static constexpr T denorm_min() noexcept { return from(0x0001); }
};
