#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <string>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/storage.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

namespace lockstep::detail::cpu {

/// Under AddressSanitizer, only the first `usable` bytes of a block may be touched.
inline void mark_usable([[maybe_unused]] void* block, [[maybe_unused]] std::size_t usable,
                        [[maybe_unused]] std::size_t capacity) {
#ifdef ASAN_POISON_MEMORY_REGION
  ASAN_POISON_MEMORY_REGION(block, capacity);
  ASAN_UNPOISON_MEMORY_REGION(block, usable);
#endif
}

/// Host memory that keeps released blocks, since fresh pages cost more to fault in than most
/// kernels take to fill them. Sizes are rounded up by at most an eighth, to share a bin.
class CachingAllocator {
 public:
  /// `owner` names the allocator in errors.
  explicit CachingAllocator(std::string owner) : owner_(std::move(owner)) {}
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;
  ~CachingAllocator() { empty_cache(); }

  void* allocate(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (bytes > machine_bytes_) refuse(bytes);
    const std::size_t bin = bin_of(bytes);
    void* block = bins_[bin].first != nullptr ? take_cached(bin) : take_fresh(bin);
    if (block == nullptr) refuse(bytes);
    bins_[bin].last_use = ++stats_.allocations;
    stats_.allocated_bytes += bytes;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    most_in_use_ = std::max(most_in_use_, stats_.reserved_bytes - cached_bytes_);
    mark_usable(block, bytes, capacity_of(bin));
    return block;
  }

  void release(void* block, std::size_t bytes) noexcept {
    const std::size_t bin = bin_of(bytes);
    const std::lock_guard lock(mutex_);
    const std::size_t before_link = capacity_of(bin) - sizeof(Link);
    mark_usable(block, capacity_of(bin), capacity_of(bin));
    bins_[bin].first =
        new (static_cast<std::byte*>(block) + before_link) Link{block, bins_[bin].first};
    mark_usable(block, 0, before_link);
    cached_bytes_ += capacity_of(bin);
    stats_.allocated_bytes -= bytes;
    shrink_to(limit_);
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
    most_in_use_ = stats_.reserved_bytes;
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    shrink_to(limit_);
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    stats_.peak_allocated_bytes = stats_.allocated_bytes;
  }

  /// Held across `fork()`, so that the child inherits no half-made change.
  std::mutex& mutex() { return mutex_; }

 private:
  /// At the end of a cached block. It stays usable, or LeakSanitizer would not follow it.
  struct Link {
    void* block;
    Link* next;
  };
  struct Bin {
    Link* first = nullptr;
    std::size_t last_use = 0;
  };

  static constexpr std::size_t alignment = 64;
  static constexpr std::size_t bins_per_doubling = 8;
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  // A bin's number reads as a floating-point count of cache lines, with three bits of mantissa.
  static std::size_t bin_of(std::size_t bytes) {
    const std::size_t lines = (bytes - 1) / alignment;
    const std::size_t shift = std::bit_width(lines / (2 * bins_per_doubling));
    return shift * bins_per_doubling + (lines >> shift);
  }
  static std::size_t capacity_of(std::size_t bin) {
    const std::size_t shift = std::max<std::size_t>(bin / bins_per_doubling, 1) - 1;
    return ((bin - shift * bins_per_doubling + 1) << shift) * alignment;
  }

  static std::size_t physical_memory() {
    const long pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? static_cast<std::size_t>(pages * sysconf(_SC_PAGESIZE)) : no_limit / 4;
  }

  void* take_cached(std::size_t bin) {
    void* block = bins_[bin].first->block;
    bins_[bin].first = bins_[bin].first->next;
    mark_usable(block, capacity_of(bin), capacity_of(bin));
    cached_bytes_ -= capacity_of(bin);
    return block;
  }

  /// Null if there is no room even without the cache.
  void* take_fresh(std::size_t bin) {
    const std::size_t capacity = capacity_of(bin);
    const std::size_t in_use = stats_.reserved_bytes - cached_bytes_ + capacity;
    if (in_use > limit_) return nullptr;
    // Shapes that keep changing would otherwise leave a step's worth of blocks in every bin.
    constexpr std::size_t slack = std::size_t{32} << 20U;
    const std::size_t most = std::max(most_in_use_, in_use);
    shrink_to(std::min(limit_, most + most / 2 + slack) - capacity);
    void* block = std::aligned_alloc(alignment, capacity);
    if (block == nullptr) {
      shrink_to(0);
      block = std::aligned_alloc(alignment, capacity);
    }
    if (block != nullptr) {
      stats_.reserved_bytes += capacity;
      ++stats_.raw_allocations;
    }
    return block;
  }

  /// Frees cached blocks, of the sizes unused for longest, until at most `bytes` are reserved.
  void shrink_to(std::size_t bytes) {
    while (stats_.reserved_bytes > bytes && cached_bytes_ > 0) {
      const auto age = [](const Bin& bin) {
        return bin.first != nullptr ? bin.last_use : no_limit;
      };
      std::size_t stalest = 0;
      for (std::size_t bin = 1; bin < bins_.size(); ++bin) {
        if (age(bins_[bin]) < age(bins_[stalest])) stalest = bin;
      }
      while (stats_.reserved_bytes > bytes && bins_[stalest].first != nullptr) {
        std::free(take_cached(stalest));
        stats_.reserved_bytes -= capacity_of(stalest);
      }
    }
  }

  [[noreturn]] void refuse(std::size_t bytes) {
    shrink_to(0);
    fail<OutOfMemory>(owner_, " is out of memory: cannot allocate ", bytes, " bytes, with ",
                      stats_.allocated_bytes, " bytes allocated, ", stats_.reserved_bytes,
                      " reserved and ",
                      limit_ < machine_bytes_ ? concat("a limit of ", limit_)
                                              : concat(machine_bytes_, " in the machine"),
                      "; use a smaller batch, or release tensors that are no longer needed");
  }

  const std::string owner_;
  const std::size_t machine_bytes_ = physical_memory();
  std::mutex mutex_;
  std::array<Bin, 56 * bins_per_doubling> bins_{};
  MemoryStats stats_;
  std::size_t cached_bytes_ = 0;
  std::size_t most_in_use_ = 0;
  std::size_t limit_ = no_limit;
};

}  // namespace lockstep::detail::cpu
