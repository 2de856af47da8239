#pragma once

#include <chrono>
#include <thread>

#include "lockstep/core/deadline.hpp"

namespace lockstep::detail {

/// Yields in a polling loop, or returns false if the caller should sleep instead. A yield to a busy
/// thread loses that thread's whole time slice, whereas a sleeper gets the core back when it wakes.
/// So a thread stops yielding for a while after three slow yields in quick succession. Single slow
/// ones happen on an idle machine too.
inline bool try_yield() {
  using std::chrono::milliseconds;
  static thread_local constinit Clock::time_point last_slow_end{};
  static thread_local constinit int slow_in_a_row = 0;

  const Clock::time_point start = Clock::now();
  if (slow_in_a_row >= 3 && start - last_slow_end < milliseconds(200)) return false;
  std::this_thread::yield();
  const Clock::duration lost = Clock::now() - start;
  if (lost > milliseconds(1)) {
    slow_in_a_row = start - last_slow_end < lost ? slow_in_a_row + 1 : 1;
    last_slow_end = start + lost;
  }
  return true;
}

}  // namespace lockstep::detail
