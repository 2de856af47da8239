#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <mutex>
#include <string>

#include "lockstep/core/error.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// Only tensors count as allocated in the statistics. Everything counts as reserved.
enum class Use : std::uint8_t { tensor, scratch };

/// The statistics and the limit of a device's allocator, and the lock over all of it.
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

 protected:
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  void note_allocation(std::size_t bytes, Use use) {
    if (use != Use::tensor) return;
    ++stats_.allocations;
    stats_.allocated_bytes += bytes;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  }

  void note_release(std::size_t bytes, Use use) {
    if (use == Use::tensor) stats_.allocated_bytes -= bytes;
  }

  /// `room` says what the device has, unless the limit is below its `capacity`.
  [[noreturn]] void fail_out_of_memory(Device device, std::size_t bytes, std::size_t capacity,
                                       const std::string& room) const {
    fail<OutOfMemory>(device, " is out of memory: cannot allocate ", bytes, " bytes, with ",
                      stats_.allocated_bytes, " bytes allocated, ", stats_.reserved_bytes,
                      " reserved and ", limit_ < capacity ? concat("a limit of ", limit_) : room,
                      "; use a smaller batch, or release tensors that are no longer needed");
  }

  Mutex mutex_;
  MemoryStats stats_;
  std::size_t limit_ = no_limit;
};

}  // namespace lockstep::detail
