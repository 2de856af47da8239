#pragma once

#include <pthread.h>

#include <atomic>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// Counts the calls of `fork()` that led to this process, since this function's first use. A child
/// inherits no threads and no usable CUDA or MPI state. So whatever owns such things notes the
/// number when it starts them, and knows that it is in a child when the number has changed.
LOCKSTEP_VISIBLE inline int fork_generation() {
  static constinit std::atomic<int> generation{0};
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

}  // namespace lockstep::detail
