#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "lockstep/core/deadline.hpp"
#include "lockstep/core/yield.hpp"

namespace lockstep::detail {

/// A condition variable that can poll before it sleeps, because waking a thread takes longer than
/// most waits between replicas last.
class PollingCondition {
 public:
  explicit PollingCondition(bool polls) : polls_(polls) {}

  /// The caller holds the lock that the waiters use.
  void set_polls(bool polls) { polls_ = polls; }

  void notify() {
    changes_.fetch_add(1, std::memory_order_relaxed);
    sleepers_.notify_all();
  }

  /// Waits until `ready()` holds, and returns false if the deadline comes first.
  template <class Condition>
  bool wait(std::unique_lock<std::mutex>& lock, Clock::time_point deadline, Condition ready) {
    if (polls_) {
      const Clock::time_point end = Clock::now() + std::chrono::microseconds(500);
      while (!ready() && poll(lock, end)) {
      }
    }
    return sleepers_.wait_until(lock, deadline, ready);
  }

 private:
  /// Spins without the lock until `notify` is called, `end` comes or the core proves busy, and
  /// returns whether it was called.
  bool poll(std::unique_lock<std::mutex>& lock, Clock::time_point end) {
    const std::uint64_t seen = changes_.load(std::memory_order_relaxed);
    const auto changed = [&] { return changes_.load(std::memory_order_relaxed) != seen; };
    lock.unlock();
    while (!changed() && Clock::now() < end && try_yield()) {
    }
    // The notifier is about to unlock, so sleeping on the mutex would waste the polling.
    while (!lock.try_lock()) {
      if (Clock::now() >= end || !try_yield()) {
        lock.lock();
        break;
      }
    }
    return changed();
  }

  bool polls_;
  std::atomic<std::uint64_t> changes_{0};
  std::condition_variable sleepers_;
};

}  // namespace lockstep::detail
