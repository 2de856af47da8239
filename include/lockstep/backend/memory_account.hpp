#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string>

#include "lockstep/backend/memory_advice.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// What a block is for. Both kinds count as reserved in `MemoryStats`, but only tensors count as
/// allocated.
enum class Use : std::uint8_t { tensor, scratch };

/// The base of both back ends' allocators, which holds the statistics and the memory limit.
/// `mutex_` guards these and all state of the derived allocator. The public functions lock it, and
/// the protected functions expect it to be locked.
template <class Mutex>
class MemoryAccount {
 public:
  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    stats_.peak_allocated_bytes = stats_.allocated_bytes;
  }

  Holdings& holdings() { return holdings_; }

  MemorySummary summary(Device device) {
    const std::lock_guard lock(mutex_);
    return summarized(device);
  }

  /// Returns the end of the message for a request of `bytes` that has failed.
  std::string advice(Device device, std::size_t bytes) {
    return memory_advice(summary(device), holdings_, bytes);
  }

 protected:
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  void note_allocation(std::size_t bytes, Use use) {
    if (use == Use::scratch) {
      scratch_bytes_ += bytes;
      return;
    }
    ++stats_.allocations;
    stats_.allocated_bytes += bytes;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  }

  void note_release(std::size_t bytes, Use use) {
    (use == Use::tensor ? stats_.allocated_bytes : scratch_bytes_) -= bytes;
  }

  /// Throws `OutOfMemory`. The message quotes the limit if that is below the device's `capacity`,
  /// and otherwise `room`, a phrase that says how much memory the device has.
  [[noreturn]] void fail_out_of_memory(Device device, std::size_t bytes, std::size_t capacity,
                                       const std::string& room) const {
    fail<OutOfMemory>(device, " is out of memory: cannot allocate ", bytes, " bytes, with ",
                      stats_.allocated_bytes, " bytes allocated, ", stats_.reserved_bytes,
                      " reserved and ", limit_ < capacity ? concat("a limit of ", limit_) : room,
                      ". ", memory_advice(summarized(device), holdings_, bytes));
  }

  Mutex mutex_;
  MemoryStats stats_;
  std::size_t limit_ = no_limit;

 private:
  MemorySummary summarized(Device device) const {
    // Other threads change the holdings without the lock, so those may be ahead of the total.
    std::size_t rest = stats_.allocated_bytes;
    const auto take = [&](Purpose purpose) {
      const std::size_t bytes = std::min(rest, held_bytes(holdings_, purpose));
      rest -= bytes;
      return bytes;
    };
    MemorySummary summary{device};
    summary.weight_bytes = take(Purpose::weight);
    summary.gradient_bytes = take(Purpose::gradient);
    summary.optimizer_state_bytes = take(Purpose::state);
    summary.optimizer_state_bytes += take(Purpose::sharded_state);
    summary.optimizer_state_bytes += take(Purpose::replicated_state);
    summary.activation_bytes = take(Purpose::activation);
    summary.activation_bytes += take(Purpose::recomputed_activation);
    summary.other_bytes = rest;
    summary.scratch_bytes = scratch_bytes_;
    summary.cached_bytes = stats_.reserved_bytes - stats_.allocated_bytes - scratch_bytes_;
    summary.allocated_bytes = stats_.allocated_bytes;
    summary.reserved_bytes = stats_.reserved_bytes;
    summary.peak_allocated_bytes = stats_.peak_allocated_bytes;
    return summary;
  }

  Holdings holdings_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace lockstep::detail
