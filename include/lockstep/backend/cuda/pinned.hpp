#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <deque>
#include <functional>
#include <iterator>
#include <list>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail::cuda {

/// A caching allocator of page-locked host memory, which every GPU can copy to and from while the
/// host goes on. Sizes are rounded up to a power of two, and blocks of one size are cut from a
/// slab.
///
/// A copy may still be queued when its block is released. So each block keeps an event behind its
/// latest copy on each stream, and `allocate` waits for those before it hands the block out again.
/// It takes the block that was released first, so it seldom has to wait. Any thread may call it.
class PinnedAllocator final : public Allocator {
 public:
  /// Pinning memory needs a current context. We use that of a GPU that has started, so as not to
  /// start one that the program does not use.
  explicit PinnedAllocator(const Gpu& any) : context_(any.context) {}

  void* allocate(std::size_t bytes) override {
    refuse_forked_child();
    if (bytes > largest) refuse(bytes);
    const std::size_t size = std::bit_ceil(std::max(bytes, smallest));
    std::byte* block = take(size);
    if (block == nullptr) {
      empty_cache();
      block = take(size);
    }
    if (block == nullptr) refuse(bytes);
    try {
      before_write(block);
    } catch (...) {
      release(block, bytes);
      throw;
    }
    return block;
  }

  void release(void* start, std::size_t /*bytes*/) noexcept override {
    if (is_forked_child() || !mutex_.lock_unless_hung()) return;
    const std::lock_guard lock(mutex_, std::adopt_lock);
    Block& block = *find(start);
    block.is_exposed = false;
    --block.slab->blocks_in_use;
    free_[block.size].push_back(static_cast<std::byte*>(start));
  }

  /// Waits until the copies that were queued on a block have ended. The lock is released meanwhile,
  /// so that other threads can allocate.
  void before_write(void* start) override {
    refuse_forked_child();
    std::unique_lock lock(mutex_);
    const std::vector<EventPtr> copies = find(start)->copies;
    lock.unlock();
    // This may be a data loader's worker, so an abort is not thrown here. The training thread's
    // next wait reports it.
    for (const EventPtr& copy : copies) poll_until_complete(copy, [] {});
    lock.lock();
    std::erase_if(find(start)->copies, [&](const EventPtr& copy) {
      return std::find(copies.begin(), copies.end(), copy) != copies.end();
    });
  }

  void before_expose(void* start) override {
    if (is_forked_child()) return;  // The child can read the memory, and queues no copies.
    before_write(start);
    const std::lock_guard lock(mutex_);
    find(start)->is_exposed = true;
  }

  /// Returns whether a GPU may copy from this address asynchronously. The address must lie in one
  /// of this allocator's blocks, and the user must have no pointer to that block, because a write
  /// through such a pointer would not wait for the copy in `before_write`.
  bool may_copy_later(const void* address) {
    const std::lock_guard lock(mutex_);
    const Block* block = find(address);
    return block != nullptr && !block->is_exposed;
  }

  /// Call this after queueing a copy that uses the block around `address`. It records and returns
  /// an event on `stream`, which replaces the block's earlier event on that stream. Recording under
  /// the lock ensures that the new event is the later one, even if two threads copy from one block.
  EventPtr note_copy(const void* address, Stream& stream) {
    const std::lock_guard lock(mutex_);
    EventPtr end = stream.record();
    std::vector<EventPtr>& copies = find(address)->copies;
    std::erase_if(copies, [&](const EventPtr& copy) { return &copy->stream() == &stream; });
    copies.push_back(end);
    return end;
  }

  /// Frees the slabs with no block in use. It first waits for all GPUs, with a deadline, since
  /// copies may still use those slabs and `cudaFreeHost` would wait without one.
  void empty_cache() {
    std::list<Slab> idle = remove_idle_slabs();
    if (idle.empty()) return;
    const DeviceGuard guard(context_);
    try {
      drain(~GpuSet{0});
    } catch (...) {
      // Freeing the slabs would block on the GPU that has just failed to answer, so they are kept.
      const std::lock_guard lock(mutex_);
      slabs_.splice(slabs_.end(), idle);
      throw;
    }
    const std::lock_guard lock(blocking_call_mutex());
    idle.clear();
  }

 private:
  struct Slab {
    PinnedMemory memory{};
    std::size_t blocks_in_use = 0;
  };
  struct Block {
    Slab* slab = nullptr;
    std::size_t size = 0;
    std::vector<EventPtr> copies{};
    bool is_exposed = false;  ///< The user has a pointer to it.
  };

  static constexpr std::size_t smallest = 4096;
  static constexpr std::size_t largest = std::size_t{1} << 46U;
  static constexpr std::size_t least_slab = std::size_t{1} << 20U;
  /// Once this many released blocks of one size wait for their copies, `allocate` waits for the
  /// oldest and pins no more memory. The host is then far enough ahead of the GPU.
  static constexpr std::size_t most_in_flight = 4;

  [[noreturn]] static void refuse(std::size_t bytes) {
    fail<OutOfMemory>("the host is out of memory: cannot pin ", bytes,
                      " bytes for copies to and from GPUs; use a smaller batch, or fewer workers");
  }

  /// Returns the block that contains `address`, or null. The caller holds `mutex_`.
  Block* find(const void* address) {
    const auto* byte = static_cast<const std::byte*>(address);
    const auto after = blocks_.upper_bound(byte);
    if (after == blocks_.begin()) return nullptr;
    auto& [start, block] = *std::prev(after);
    return std::less<>{}(byte, start + block.size) ? &block : nullptr;
  }

  /// Takes a free block, whose copies may not have ended. Returns null if memory has run out.
  std::byte* take(std::size_t size) {
    const std::lock_guard lock(mutex_);
    std::deque<std::byte*>& queue = free_[size];
    const auto is_busy = [&](const std::byte* block) {
      const std::vector<EventPtr>& copies = find(block)->copies;
      return std::any_of(copies.begin(), copies.end(),
                         [](const EventPtr& copy) { return !copy->query(); });
    };
    if (queue.empty() || (queue.size() < most_in_flight && is_busy(queue.front()))) add_slab(size);
    if (queue.empty()) return nullptr;
    std::byte* block = queue.front();
    queue.pop_front();
    ++find(block)->slab->blocks_in_use;
    return block;
  }

  /// Pins a slab and cuts it into blocks of `size`. Does nothing if the system has no more to give.
  void add_slab(std::size_t size) {
    const std::size_t bytes = std::max(size, least_slab);
    const DeviceGuard guard(context_);
    const std::lock_guard lock(blocking_call_mutex());
    PinnedMemory memory;
    const cudaError_t status = cudaHostAlloc(memory.put(), bytes, cudaHostAllocPortable);
    if (status == cudaErrorMemoryAllocation) return forget(status);
    check(status, "cudaHostAlloc");
    auto* start = static_cast<std::byte*>(memory.get());
    Slab& slab = slabs_.emplace_back(Slab{.memory = std::move(memory)});
    for (std::size_t offset = 0; offset < bytes; offset += size) {
      blocks_.emplace(start + offset, Block{.slab = &slab, .size = size});
      free_[size].push_front(start + offset);
    }
  }

  std::list<Slab> remove_idle_slabs() {
    const std::lock_guard lock(mutex_);
    for (auto& [size, queue] : free_) {
      std::erase_if(queue, [&](std::byte* block) { return find(block)->slab->blocks_in_use == 0; });
    }
    std::erase_if(blocks_, [](const auto& block) { return block.second.slab->blocks_in_use == 0; });
    std::list<Slab> idle;
    for (auto slab = slabs_.begin(); slab != slabs_.end();) {
      const auto candidate = slab++;
      if (candidate->blocks_in_use == 0) idle.splice(idle.end(), slabs_, candidate);
    }
    return idle;
  }

  CUcontext context_;
  HangAwareMutex mutex_;
  std::list<Slab> slabs_;
  std::map<const std::byte*, Block> blocks_;
  std::map<std::size_t, std::deque<std::byte*>> free_;
};

/// A pinned block for one piece of a copy. It may be destroyed while the copy is still queued, if
/// the copy was passed to `note_copy`.
struct Staging {
  static constexpr std::size_t most_bytes = std::size_t{8} << 20U;

  Staging(PinnedAllocator& from, std::size_t size)
      : allocator(from), data(from.allocate(size)), bytes(size) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { allocator.release(data, bytes); }

  PinnedAllocator& allocator;
  void* data;
  std::size_t bytes;
};

}  // namespace lockstep::detail::cuda
