#pragma once

#include <algorithm>
#include <chrono>

namespace lockstep {

/// The type of every timeout. Any `std::chrono` duration converts to it.
using Seconds = std::chrono::duration<double>;

namespace detail {

using Clock = std::chrono::steady_clock;

inline constexpr Seconds default_timeout{600};

inline Clock::time_point deadline_after(Seconds timeout) {
  constexpr Seconds ten_years{3.2e8};  // A longer wait could overflow the clock.
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(timeout, ten_years));
}

}  // namespace detail
}  // namespace lockstep
