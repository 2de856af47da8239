#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail::cuda {

/// Only tensors count as allocated in the statistics. Everything counts as reserved.
enum class Use : std::uint8_t { tensor, scratch };

/// Cuts one GPU's memory out of large segments, by best fit, and keeps what is released: the
/// driver's own calls take milliseconds, and wait for the device. Small blocks have segments of
/// their own, so that a long-lived one does not pin a large segment.
class DeviceAllocator {
 public:
  explicit DeviceAllocator(Gpu& gpu) : gpu_(gpu) {}

  /// Null if there is no room even without the cache.
  void* try_allocate(std::size_t bytes, Use use) {
    refuse_forked_child();
    if (bytes > no_limit / 2) return nullptr;
    const std::size_t size = round_up(bytes, alignment);
    const std::lock_guard lock(mutex_);
    FreeList& list = free_list(size <= largest_small);
    auto fit = list.lower_bound({size, nullptr});
    if (fit == list.end()) {
      if (!add_segment(size)) return nullptr;
      fit = list.lower_bound({size, nullptr});
    }
    std::byte* start = fit->second;
    list.erase(fit);
    occupy(start, size);
    if (use == Use::tensor) {
      ++stats_.allocations;
      stats_.allocated_bytes += bytes;
      stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    }
    return start;
  }

  void* allocate(std::size_t bytes, Use use) {
    void* block = try_allocate(bytes, use);
    if (block == nullptr) refuse(bytes);
    return block;
  }

  /// Makes no vendor call, so tensors may outlive the runtime.
  void release(void* start, std::size_t bytes, Use use) noexcept {
    if (is_forked_child()) return;
    const std::lock_guard lock(mutex_);
    if (use == Use::tensor) stats_.allocated_bytes -= bytes;
    auto block = blocks_.find(static_cast<std::byte*>(start));
    FreeList& list = free_list(block->second.is_small);
    const auto joins = [&](Blocks::iterator other) {
      return other->second.is_free && other->second.segment == block->second.segment;
    };
    if (const auto next = std::next(block); next != blocks_.end() && joins(next)) {
      list.erase({next->second.size, next->first});
      block->second.size += next->second.size;
      blocks_.erase(next);
    }
    if (block != blocks_.begin() && joins(std::prev(block))) {
      const auto previous = std::prev(block);
      list.erase({previous->second.size, previous->first});
      previous->second.size += block->second.size;
      blocks_.erase(block);
      block = previous;
    }
    block->second.is_free = true;
    list.emplace(block->second.size, block->first);
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    free_idle_segments();
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    if (stats_.reserved_bytes > limit_) free_idle_segments();
  }

  MemoryStats stats() {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    stats_.peak_allocated_bytes = stats_.allocated_bytes;
  }

 private:
  struct Block {
    std::byte* segment;
    std::size_t size;
    bool is_small;
    bool is_free;
  };
  struct Segment {
    DeviceMemory memory;
    std::size_t size;
  };
  using Blocks = std::map<std::byte*, Block>;
  using FreeList = std::set<std::pair<std::size_t, std::byte*>>;

  static constexpr std::size_t alignment = 256;
  static constexpr std::size_t page = std::size_t{2} << 20U;
  static constexpr std::size_t largest_small = page / 2;
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  static std::size_t round_up(std::size_t bytes, std::size_t unit) {
    return (bytes + unit - 1) / unit * unit;
  }
  static std::size_t segment_size_for(std::size_t size) {
    if (size <= largest_small) return page;
    return size < 5 * page ? 10 * page : round_up(size, page);
  }

  FreeList& free_list(bool is_small) { return is_small ? small_ : large_; }

  /// What is left over becomes a free block, unless no request to its list could fit in it.
  void occupy(std::byte* start, std::size_t size) {
    const auto place = blocks_.find(start);
    Block& block = place->second;
    const std::size_t rest = block.size - size;
    if (rest > (block.is_small ? 0 : largest_small)) {
      blocks_.emplace_hint(std::next(place), start + size,
                           Block{block.segment, rest, block.is_small, true});
      free_list(block.is_small).emplace(rest, start + size);
      block.size = size;
    }
    block.is_free = false;
  }

  bool add_segment(std::size_t size) {
    const bool is_small = size <= largest_small;
    if (try_add_segment(segment_size_for(size), is_small)) return true;
    free_idle_segments();
    return try_add_segment(segment_size_for(size), is_small) || try_add_segment(size, is_small);
  }

  bool try_add_segment(std::size_t size, bool is_small) {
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
    segments_.emplace(start, Segment{std::move(memory), size});
    blocks_.emplace(start, Block{start, size, is_small, true});
    free_list(is_small).emplace(size, start);
    stats_.reserved_bytes += size;
    ++stats_.raw_allocations;
    return true;
  }

  void free_idle_segments() {
    const auto is_idle = [&](const auto& segment) {
      const Block& first = blocks_.at(segment.first);
      return first.is_free && first.size == segment.second.size;
    };
    if (std::none_of(segments_.begin(), segments_.end(), is_idle)) return;
    drain(gpu_.bit() | gpu_.peers);
    const DeviceGuard guard(gpu_.context);
    const std::lock_guard lock(blocking_call_mutex());
    std::erase_if(segments_, [&](const auto& segment) {
      if (!is_idle(segment)) return false;
      free_list(blocks_.at(segment.first).is_small).erase({segment.second.size, segment.first});
      blocks_.erase(segment.first);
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
    fail<OutOfMemory>(gpu_.device(), " is out of memory: cannot allocate ", bytes, " bytes, with ",
                      stats_.allocated_bytes, " bytes allocated, ", stats_.reserved_bytes,
                      " reserved and ",
                      limit_ < total ? concat("a limit of ", limit_)
                                     : concat(free, " of the GPU's ", total, " free"),
                      "; use a smaller batch, or release tensors that are no longer needed");
  }

  Gpu& gpu_;
  std::mutex mutex_;
  std::map<std::byte*, Segment> segments_;
  Blocks blocks_;
  FreeList small_;
  FreeList large_;
  MemoryStats stats_;
  std::size_t limit_ = no_limit;
};

}  // namespace lockstep::detail::cuda
