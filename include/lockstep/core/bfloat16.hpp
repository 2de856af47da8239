#pragma once

#include <cstdint>
#include <cstring>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// A 16-bit real that is the upper half of a float, laid out as CUDA's `__nv_bfloat16`. Arithmetic
/// on it converts to float.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;

  /// Rounds to the nearest value, ties to even.
  LOCKSTEP_HOST_DEVICE bfloat16(float value) {
    std::uint32_t word = 0;
    memcpy(&word, &value, sizeof word);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = word + 0x7fffU + ((word >> 16U) & 1U);
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0U : rounded >> 16U);
  }

  LOCKSTEP_HOST_DEVICE operator float() const {
    const std::uint32_t word = static_cast<std::uint32_t>(bits) << 16U;
    float value = 0;
    memcpy(&value, &word, sizeof value);
    return value;
  }
};

}  // namespace lockstep
