#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// Returns the 16-bit real that has these bits.
template <class T>
LOCKSTEP_HOST_DEVICE constexpr T from_bits(std::uint16_t bits) noexcept {
  return __builtin_bit_cast(T, bits);
}

}  // namespace lockstep::detail
