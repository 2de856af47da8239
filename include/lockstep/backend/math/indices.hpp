#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/core/config.hpp"

namespace lockstep::detail::math {

/// Returns a negative index as one that counts from the start. One that is out of range stays as it
/// is, so that an error shows what the user gave.
LOCKSTEP_HOST_DEVICE inline std::int64_t wrapped_index(std::int64_t index, std::int64_t size) {
  return index < 0 && index >= -size ? index + size : index;
}

/// Adds a scattered term to an element. Integers wrap around, and bools give their logical or.
template <class T>
LOCKSTEP_HOST_DEVICE T accumulated(T total, T term) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(total) + static_cast<std::uint64_t>(term));
  } else {
    return total + term;
  }
}

}  // namespace lockstep::detail::math
