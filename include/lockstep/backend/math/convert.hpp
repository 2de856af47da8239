#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/core/config.hpp"
#include "lockstep/core/dtype.hpp"

namespace lockstep::detail::math {

/// Converts one element. The result is defined for every value, even where a C++ cast's is not, so
/// that the back ends agree. A real becomes an integer by truncation towards zero. NaN, or a real
/// outside the range of int64_t, becomes the least int64_t. Conversion to uint8_t then keeps the
/// low bits.
template <class To, class From>
LOCKSTEP_HOST_DEVICE To convert(From from) {
  const Wide<From> value = from;
  if constexpr (std::is_same_v<To, bool>) {
    return value != Wide<From>(0);
  } else if constexpr (std::is_integral_v<To> && Floating<From>) {
    const bool fits = value >= Wide<From>(-0x1p63) && value < Wide<From>(0x1p63);
    return static_cast<To>(fits ? static_cast<std::int64_t>(value) : INT64_MIN);
  } else {
    return static_cast<To>(static_cast<Wide<To>>(value));
  }
}

}  // namespace lockstep::detail::math
