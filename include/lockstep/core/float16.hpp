#pragma once

#include <cstdint>
#include <limits>

#include "lockstep/core/from_bits.hpp"

namespace lockstep {

/// IEEE 754's 16-bit real, laid out as CUDA's `__half`. Arithmetic on it converts to float. It has
/// three more binary digits than bfloat16, but its magnitudes reach only from 6e-8 to 65504, so
/// training in it needs a scaled loss.
struct float16 {
  std::uint16_t bits;  ///< The sign, five bits of exponent, and ten of fraction.

  /// Leaves the value uninitialised, as a float's is.
  float16() = default;

  /// Rounds to the nearest value, ties to even. A magnitude of 65520 or more becomes an infinity.
  LOCKSTEP_HOST_DEVICE constexpr float16(float value) : bits(rounded(value)) {}

  /// Returns the same value, since a float holds every one exactly.
  LOCKSTEP_HOST_DEVICE constexpr operator float() const {
#ifdef __CUDA_ARCH__
    if (!__builtin_is_constant_evaluated()) return widened_on_gpu(bits);
#endif
    const std::uint32_t magnitude = bits & 0x7fffU;
    // The exponent's bias goes from 15 to 127. An exponent of all ones (infinity or NaN) stays so.
    const std::uint32_t rebias = magnitude < 0x7c00 ? 112 : 224;
    const std::uint32_t word = magnitude < 0x400 ? word_of(static_cast<float>(magnitude) * 0x1p-24F)
                                                 : (magnitude << 13U) + (rebias << 23U);
    return __builtin_bit_cast(float, word | (bits & 0x8000U) << 16U);
  }

 private:
  // Code on a GPU cannot call `std::bit_cast`, so this file uses the builtin behind it.
  LOCKSTEP_HOST_DEVICE static constexpr std::uint32_t word_of(float value) {
    return __builtin_bit_cast(std::uint32_t, value);
  }

  LOCKSTEP_HOST_DEVICE static constexpr std::uint16_t rounded(float value) {
#ifdef __CUDA_ARCH__
    if (!__builtin_is_constant_evaluated()) return rounded_on_gpu(value);
#endif
    const std::uint32_t magnitude = word_of(value) & 0x7fffffffU;
    std::uint32_t nearest = 0x7c00;
    if (magnitude < word_of(0x1p-14F)) {
      // The floats above 0.5 are as far apart as the subnormals, so this addition does the
      // rounding.
      nearest = word_of(__builtin_bit_cast(float, magnitude) + 0.5F) - word_of(0.5F);
    } else if (magnitude < word_of(65520.F)) {
      nearest = (magnitude - (112U << 23U) + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    } else if (magnitude > 0x7f800000U) {
      nearest = 0x7e00U | ((magnitude >> 13U) & 0x3ffU);  // This is the NaN that x86 gives.
    }
    return static_cast<std::uint16_t>(nearest | ((word_of(value) >> 16U) & 0x8000U));
  }

#ifdef __CUDACC__
  __device__ static float widened_on_gpu(std::uint16_t half) {
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
  }
  __device__ static std::uint16_t rounded_on_gpu(float value) {
    std::uint16_t half = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
  }
#endif
};

}  // namespace lockstep

/// A float16 has the special values and the rounding of a float, so those members are inherited.
template <>
struct std::numeric_limits<lockstep::float16> : std::numeric_limits<float> {
 private:
  using T = lockstep::float16;

  LOCKSTEP_HOST_DEVICE static constexpr T from(std::uint16_t bits) noexcept {
    return lockstep::detail::from_bits<T>(bits);
  }

 public:
  static constexpr int digits = 11;
  static constexpr int digits10 = 3;
  static constexpr int max_digits10 = 5;
  static constexpr int min_exponent = -13;
  static constexpr int min_exponent10 = -4;
  static constexpr int max_exponent = 16;
  static constexpr int max_exponent10 = 4;

  LOCKSTEP_HOST_DEVICE static constexpr T min() noexcept { return from(0x0400); }
  LOCKSTEP_HOST_DEVICE static constexpr T max() noexcept { return from(0x7bff); }
  LOCKSTEP_HOST_DEVICE static constexpr T lowest() noexcept { return from(0xfbff); }
  LOCKSTEP_HOST_DEVICE static constexpr T epsilon() noexcept { return from(0x1400); }
  LOCKSTEP_HOST_DEVICE static constexpr T round_error() noexcept { return from(0x3800); }
  LOCKSTEP_HOST_DEVICE static constexpr T infinity() noexcept { return from(0x7c00); }
  LOCKSTEP_HOST_DEVICE static constexpr T quiet_NaN() noexcept { return from(0x7e00); }
  LOCKSTEP_HOST_DEVICE static constexpr T signaling_NaN() noexcept { return from(0x7d00); }
  LOCKSTEP_HOST_DEVICE static constexpr T denorm_min() noexcept { return from(0x0001); }
};
