#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/config.hpp"
#include "lockstep/core/deadline.hpp"

// A thread that is held inside a CUDA call cannot check a deadline, so the watchdog checks for it.
// Each thread changes a counter as it enters and leaves CUDA, and the watchdog looks for a counter
// that stands still inside. That costs the threads no lock and no reading of the clock.
namespace lockstep::detail::cuda {

/// Counts one thread's entries into CUDA and its exits from it.
class alignas(64) Heartbeat {
 public:
  void enter() { state_.fetch_add(beat + 1, std::memory_order_relaxed); }
  void leave() { state_.fetch_add(beat - 1, std::memory_order_relaxed); }

  /// Returns zero outside CUDA. Inside, it returns a number that changes with every entry and exit.
  std::uint64_t read() const {
    const std::uint64_t state = state_.load(std::memory_order_relaxed);
    return state % beat != 0 ? state : 0;
  }

 private:
  /// The bits of the state below this value hold the depth of nested entries. The higher bits count
  /// entries and exits.
  static constexpr std::uint64_t beat = std::uint64_t{1} << 16U;

  std::atomic<std::uint64_t> state_{0};
};

using Heartbeats = std::array<Heartbeat, 256>;

LOCKSTEP_VISIBLE inline Heartbeats& heartbeats() {
  static constinit Heartbeats all{};
  return all;
}

/// Returns the calling thread's counter. Threads are given the counters round-robin, so nothing has
/// to be done when a thread ends. If two threads share a counter, a hang is only found later.
LOCKSTEP_VISIBLE inline Heartbeat& own_heartbeat() {
  static constinit std::atomic<std::size_t> threads{0};
  static thread_local constinit Heartbeat* own = nullptr;
  if (own == nullptr) own = &heartbeats()[threads++ % heartbeats().size()];
  return *own;
}

/// Counts the calling thread as inside CUDA until the end of the scope.
class InsideCuda {
 public:
  InsideCuda() { own_.enter(); }
  InsideCuda(const InsideCuda&) = delete;
  InsideCuda& operator=(const InsideCuda&) = delete;
  ~InsideCuda() { own_.leave(); }

 private:
  Heartbeat& own_ = own_heartbeat();
};

/// The watchdog's view of the heartbeats.
class HeartbeatMonitor {
 public:
  /// Returns the longest time that any thread has been inside its present CUDA call. `elapsed` is
  /// the time since the last call of this function.
  Seconds longest_stall(Seconds elapsed) {
    Seconds longest{};
    for (std::size_t thread = 0; thread < seen_.size(); ++thread) {
      Seen& seen = seen_[thread];
      const std::uint64_t state = heartbeats()[thread].read();
      seen = Seen{state, state != 0 && state == seen.state ? seen.stall + elapsed : Seconds(0)};
      longest = std::max(longest, seen.stall);
    }
    return longest;
  }

 private:
  struct Seen {
    std::uint64_t state;
    Seconds stall;
  };

  std::array<Seen, std::tuple_size_v<Heartbeats>> seen_{};
};

/// The timeout, in seconds, of whatever has none of its own: a wait for a GPU, or a CUDA call. A
/// collective may hold up either, so this is at least the timeout of every collective so far.
LOCKSTEP_VISIBLE inline std::atomic<double>& longest_timeout() {
  static constinit std::atomic<double> seconds{default_timeout.count()};
  return seconds;
}

/// Raises `longest_timeout` to at least `timeout`.
inline void allow_for(Seconds timeout) {
  double known = longest_timeout().load();
  while (known < timeout.count() &&
         !longest_timeout().compare_exchange_weak(known, timeout.count())) {
  }
}

}  // namespace lockstep::detail::cuda
