#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "lockstep/backend/best_fit.hpp"
#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/backend/memory_account.hpp"

namespace lockstep::detail::cuda {

/// One GPU's caching allocator. It gets large segments from `cudaMalloc`, cuts blocks from them by
/// best fit, and keeps released blocks for reuse, because the driver's own calls take milliseconds
/// and wait for the device. Small blocks have segments of their own, so that a long-lived one does
/// not keep a large segment from being freed.
///
/// Blocks need no events. Every use of one is ordered on the compute stream (see `Gpu`), so the
/// next owner's work runs after the last owner's. Any thread may call the allocator.
class DeviceAllocator : public MemoryAccount<HangAwareMutex> {
 public:
  explicit DeviceAllocator(Gpu& gpu) : gpu_(gpu) {}

  /// Returns null if there is no room, even after the idle segments have been freed.
  void* try_allocate(std::size_t bytes, Use use) {
    refuse_forked_child();
    if (bytes > no_limit / 2) return nullptr;
    const std::size_t size = round_up(bytes, alignment);
    const std::lock_guard lock(mutex_);
    BestFit& pool = pool_for(bytes);
    std::byte* start = pool.take(size);
    if (start == nullptr) {
      if (!add_segment(pool, size)) return nullptr;
      start = pool.take(size);
    }
    note_allocation(bytes, use);
    return start;
  }

  void* allocate(std::size_t bytes, Use use) {
    void* block = try_allocate(bytes, use);
    if (block == nullptr) refuse(bytes);
    return block;
  }

  /// Makes no CUDA call, so a tensor may outlive the runtime. If the thread that holds the lock has
  /// hung, the block is leaked, so that the caller can go on unwinding.
  void release(void* start, std::size_t bytes, Use use) noexcept {
    if (is_forked_child() || !mutex_.lock_unless_hung()) return;
    const std::lock_guard lock(mutex_, std::adopt_lock);
    pool_for(bytes).give_back(start);
    note_release(bytes, use);
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    free_idle_segments();
  }

  /// Returns how many segments have ever been added, including those that were freed since.
  std::uint64_t segments_added() {
    const std::lock_guard lock(mutex_);
    return segments_added_;
  }

  /// Frees only the idle segments that were added after `segments_added` returned `count`.
  void free_idle_segments_after(std::uint64_t count) {
    const std::lock_guard lock(mutex_);
    free_idle_segments(count);
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    if (stats_.reserved_bytes > limit_) free_idle_segments();
  }

 private:
  struct Segment {
    DeviceMemory memory;
    std::size_t size;
    BestFit* pool;
    std::uint64_t number;
  };

  static constexpr std::size_t alignment = 256;
  static constexpr std::size_t page = std::size_t{2} << 20U;
  static constexpr std::size_t largest_small = page / 2;

  BestFit& pool_for(std::size_t bytes) { return bytes <= largest_small ? small_ : large_; }

  static std::size_t round_up(std::size_t bytes, std::size_t unit) {
    return (bytes + unit - 1) / unit * unit;
  }
  static std::size_t segment_size_for(std::size_t size) {
    if (size <= largest_small) return page;
    return size < 5 * page ? 10 * page : round_up(size, page);
  }

  /// Adds a segment with room for `size` bytes. If memory is short, it frees the idle segments and
  /// tries again, and at last asks for exactly `size`.
  bool add_segment(BestFit& pool, std::size_t size) {
    if (try_add_segment(pool, segment_size_for(size))) return true;
    free_idle_segments();
    return try_add_segment(pool, segment_size_for(size)) || try_add_segment(pool, size);
  }

  bool try_add_segment(BestFit& pool, std::size_t size) {
    if (stats_.reserved_bytes + size > limit_) return false;
    const DeviceGuard guard(gpu_.context);
    const std::lock_guard lock(blocking_call_mutex());
    DeviceMemory memory;
    const cudaError_t status = cudaMalloc(memory.put(), size);
    if (status == cudaErrorMemoryAllocation) {
      forget(status);
      return false;
    }
    check(status, "cudaMalloc");
    auto* start = static_cast<std::byte*>(memory.get());
    segments_.emplace(start, Segment{std::move(memory), size, &pool, segments_added_++});
    pool.add_segment(start, size);
    stats_.reserved_bytes += size;
    ++stats_.raw_allocations;
    return true;
  }

  /// Returns the segments with no block in use to the driver. The caller holds `mutex_`.
  void free_idle_segments(std::uint64_t first_number = 0) {
    const auto is_idle = [first_number](const auto& segment) {
      return segment.second.number >= first_number &&
             segment.second.pool->is_idle(segment.first, segment.second.size);
    };
    if (std::none_of(segments_.begin(), segments_.end(), is_idle)) return;
    // Queued work may still use the released blocks. `cudaFree` would wait for it without a
    // deadline, on this GPU and on those with peer access to it, so we wait here first.
    drain(gpu_.bit() | gpu_.peers);
    const DeviceGuard guard(gpu_.context);
    const std::lock_guard lock(blocking_call_mutex());
    std::erase_if(segments_, [&](const auto& segment) {
      if (!is_idle(segment)) return false;
      segment.second.pool->remove_idle(segment.first, segment.second.size);
      stats_.reserved_bytes -= segment.second.size;
      return true;
    });
  }

  [[noreturn]] void refuse(std::size_t bytes) {
    const DeviceGuard guard(gpu_.context);
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    const std::lock_guard lock(mutex_);
    fail_out_of_memory(gpu_.device(), bytes, total, concat(free, " of the GPU's ", total, " free"));
  }

  Gpu& gpu_;
  std::map<std::byte*, Segment> segments_;
  std::uint64_t segments_added_ = 0;
  BestFit small_;
  BestFit large_{largest_small};  ///< Splits off no remainder that only a small request could use.
};

}  // namespace lockstep::detail::cuda
