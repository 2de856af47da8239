#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/config.hpp"
#include "lockstep/core/deadline.hpp"

// A thread that is held inside a CUDA call cannot check a deadline, so the watchdog checks for it.
// It learns of such calls from counters, which cost the threads no lock and no look at the clock.
namespace lockstep::detail::cuda {

/// Counts one thread's entries into CUDA and its exits.
class alignas(64) Heartbeat {
 public:
  void enter() { state_.fetch_add(beat + 1, std::memory_order_relaxed); }
  void leave() { state_.fetch_add(beat - 1, std::memory_order_relaxed); }

  /// Zero outside CUDA. Inside, a number that changes with every entry and exit.
  std::uint64_t read() const {
    const std::uint64_t state = state_.load(std::memory_order_relaxed);
    return state % beat != 0 ? state : 0;
  }

 private:
  static constexpr std::uint64_t beat = std::uint64_t{1} << 16U;  ///< The depth is below this.

  std::atomic<std::uint64_t> state_{0};
};

using Heartbeats = std::array<Heartbeat, 256>;

LOCKSTEP_VISIBLE inline Heartbeats& heartbeats() {
  static constinit Heartbeats all{};
  return all;
}

/// Threads take the counters in turn, so nothing has to be done when one ends. Two that share a
/// counter can only make a hang show later.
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
  /// How long some thread has been inside one call, given the time since the last look.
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

/// In seconds, the deadline of whatever has none of its own: a wait for a GPU, or a CUDA call.
/// Either may be held up by a collective, so this is at least the timeout of each so far.
LOCKSTEP_VISIBLE inline std::atomic<double>& longest_timeout() {
  static constinit std::atomic<double> seconds{default_timeout.count()};
  return seconds;
}

inline void allow_for(Seconds timeout) {
  double known = longest_timeout().load();
  while (known < timeout.count() &&
         !longest_timeout().compare_exchange_weak(known, timeout.count())) {
  }
}

}  // namespace lockstep::detail::cuda
