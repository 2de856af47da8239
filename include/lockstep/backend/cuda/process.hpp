#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "lockstep/backend/hang.hpp"
#include "lockstep/core/config.hpp"
#include "lockstep/core/error.hpp"

// What concerns every GPU of the process at once.
namespace lockstep::detail::cuda {

/// A collective's kernel holds its GPU until all its peers have been launched. A call that waits
/// for GPUs while it holds the driver's locks (allocating, freeing, making a handle) would deadlock
/// if it fell between those launches, so both sides take this lock. It comes after those of
/// the GPUs and the allocators.
LOCKSTEP_VISIBLE inline HangAwareMutex& blocking_call_mutex() {
  static auto* const mutex = new HangAwareMutex;
  return *mutex;
}

LOCKSTEP_VISIBLE inline std::atomic<bool>& forked_flag() {
  static constinit std::atomic<bool> flag{false};
  return flag;
}

/// To be called once, when the driver has started. It does not survive a fork.
inline void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { forked_flag().store(true, std::memory_order_relaxed); });
}

/// If so, no lock may be taken either: the thread that held it is gone.
inline bool is_forked_child() { return forked_flag().load(std::memory_order_relaxed); }

LOCKSTEP_VISIBLE inline std::atomic<bool>& exit_flag() {
  static constinit std::atomic<bool> flag{false};
  return flag;
}

/// If so, the runtime may be gone, and must not be called.
inline bool is_exiting() { return exit_flag().load(); }

inline void refuse_forked_child() {
  if (is_forked_child()) {
    fail<DeviceError>(
        "cuda: this process is a fork of one that had started CUDA, and cannot use a GPU; fork "
        "before the first use of a GPU or of devices(\"auto\"), or exec a new program");
  }
}

}  // namespace lockstep::detail::cuda
