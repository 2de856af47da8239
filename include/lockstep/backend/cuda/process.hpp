#pragma once

#include <atomic>
#include <mutex>

#include "lockstep/backend/hang.hpp"
#include "lockstep/core/config.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/fork.hpp"

// State that all GPUs of the process share: one lock, and whether CUDA may still be called.
namespace lockstep::detail::cuda {

/// Keeps blocking driver calls apart from the launch of a collective. A collective's kernel
/// occupies its GPU until the kernels of all other ranks have been launched. Some calls
/// (allocating, freeing, creating a handle) wait for the GPUs while they hold the driver's locks.
/// If one fell between two ranks' launches, it would wait for the first kernel and block the launch
/// of the second, for ever. So both sides hold this lock. Take it after the GPUs' and the
/// allocators' mutexes.
LOCKSTEP_VISIBLE inline HangAwareMutex& blocking_call_mutex() {
  static auto* const mutex = new HangAwareMutex;
  return *mutex;
}

/// The `fork_generation()` of the process that started the driver, or -1 before that start.
LOCKSTEP_VISIBLE inline std::atomic<int>& driver_generation() {
  static constinit std::atomic<int> generation{-1};
  return generation;
}

/// Call this when the driver has started. The driver does not survive a fork, so from here on
/// `is_forked_child()` is true in every child. Only the first call counts.
inline void watch_for_forks() {
  int unset = -1;
  driver_generation().compare_exchange_strong(unset, fork_generation());
}

/// Returns whether this process was forked after the driver had started. Such a child must not call
/// CUDA, and must not take a lock either, because the thread that held the lock was not copied.
inline bool is_forked_child() {
  const int started = driver_generation().load(std::memory_order_relaxed);
  return started >= 0 && started != fork_generation();
}

LOCKSTEP_VISIBLE inline std::atomic<bool>& exit_flag() {
  static constinit std::atomic<bool> flag{false};
  return flag;
}

/// Returns whether the back end's exit handler has run. From then on the CUDA runtime may be gone,
/// and must not be called.
inline bool is_exiting() { return exit_flag().load(); }

inline void refuse_forked_child() {
  if (is_forked_child()) {
    fail<DeviceError>(
        "cuda: this process is a fork of one that had started CUDA, and cannot use a GPU; fork "
        "before the first use of a GPU or of devices(\"auto\"), or exec a new program");
  }
}

}  // namespace lockstep::detail::cuda
