#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <mutex>

#include "lockstep/backend/cpu/arena.hpp"
#include "lockstep/backend/cpu/bins.hpp"
#include "lockstep/backend/memory_account.hpp"

namespace lockstep::detail::cpu {

/// The allocator of one CPU device, which takes small blocks from `Bins` and large blocks from an
/// `Arena`. It caches released blocks, because the page faults of fresh memory take longer than
/// most kernels need to fill it. Any thread may call it.
class CachingAllocator : public MemoryAccount<std::mutex> {
 public:
  explicit CachingAllocator(Device device) : device_(device) {}

  Device device() const { return device_; }

  /// If there is no room, releases the cache and tries again before it throws `OutOfMemory`.
  void* allocate(std::size_t bytes, Use use) {
    const std::lock_guard lock(mutex_);
    void* block = try_take(bytes);
    if (block == nullptr) {
      trim();
      block = try_take(bytes);
    }
    if (block == nullptr) {
      fail_out_of_memory(device_, bytes, machine_bytes_, concat(machine_bytes_, " in the machine"));
    }
    note_allocation(bytes, use);
    return block;
  }

  void release(void* block, std::size_t bytes, Use use) noexcept {
    const std::lock_guard lock(mutex_);
    give_back(block, bytes);
    note_release(bytes, use);
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    trim();
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    if (stats_.reserved_bytes > limit_) trim();
  }

  /// The back end holds this lock during `fork()`, so that the child inherits a consistent state.
  std::mutex& mutex() { return mutex_; }

 private:
  static std::size_t physical_memory() {
    const long pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? static_cast<std::size_t>(pages * sysconf(_SC_PAGESIZE)) : no_limit / 4;
  }

  /// Returns null if the system has no memory left, or if the block would exceed the limit.
  void* try_take(std::size_t bytes) {
    if (bytes > machine_bytes_) return nullptr;
    void* block = bytes <= Bins::largest ? small_.take(bytes) : large_.take(bytes);
    count_reserved();
    if (block == nullptr || stats_.reserved_bytes <= std::min(limit_, machine_bytes_)) return block;
    give_back(block, bytes);
    trim();
    return nullptr;
  }

  void give_back(void* block, std::size_t bytes) noexcept {
    if (bytes <= Bins::largest) {
      small_.give_back(block, bytes);
    } else {
      large_.give_back(block, bytes);
    }
  }

  void trim() noexcept {
    small_.trim();
    large_.trim();
    count_reserved();
  }

  void count_reserved() {
    stats_.reserved_bytes = small_.reserved_bytes() + large_.reserved_bytes();
    stats_.raw_allocations = small_.growths() + large_.growths();
  }

  const Device device_;
  const std::size_t machine_bytes_ = physical_memory();
  Bins small_;
  Arena large_;
};

}  // namespace lockstep::detail::cpu
