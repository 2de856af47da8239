#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "lockstep/core/config.hpp"
#include "lockstep/core/deadline.hpp"

namespace lockstep::detail {

/// Yields in a polling loop, or returns false if the caller should sleep instead. A yield to a busy
/// thread loses that thread's whole time slice, whereas a sleeper gets the core back when it wakes.
/// So after a slow yield, the process makes none for twenty times as long as that one took.
LOCKSTEP_VISIBLE inline bool try_yield() {
  static constinit std::atomic<Clock::rep> resume{0};
  const Clock::time_point start = Clock::now();
  if (start.time_since_epoch().count() < resume.load(std::memory_order_relaxed)) return false;
  std::this_thread::yield();
  const Clock::duration lost = Clock::now() - start;
  if (lost > std::chrono::milliseconds(1)) {
    const auto rest = std::min<Clock::duration>(20 * lost, std::chrono::milliseconds(200));
    resume.store((start + lost + rest).time_since_epoch().count(), std::memory_order_relaxed);
  }
  return true;
}

}  // namespace lockstep::detail
