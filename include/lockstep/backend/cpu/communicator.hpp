#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/map.hpp"
#include "lockstep/backend/cpu/runs.hpp"

namespace lockstep::detail::cpu {

/// Sums the elements [first, last) of the buffers, in their order, and leaves the sums in all. It
/// goes block by block, so that each is written while it is still in the cache.
inline void sum_into_all(std::span<const View> buffers, Index first, Index last) {
  constexpr Index block = 512;
  const DType dtype = buffers[0].dtype;
  const DenseLoop add = dense_loop(math::Functions::index_of<math::Add>(), dtype);
  const Mover load = mover(wide(dtype), dtype);
  const Mover store = mover(dtype, wide(dtype));
  alignas(64) AnyElement sums[block];
  alignas(64) AnyElement widened[block];
  const auto wide_block = [&](const View& buffer, Index start, Index count, void* room) -> void* {
    if (dtype == wide(dtype)) return element_at(buffer, start);
    load(room, 1, element_at(buffer, start), 1, count);
    return room;
  };
  for (Index start = first; start < last; start += block) {
    const Index count = std::min(block, last - start);
    const void* so_far = wide_block(buffers[0], start, count, sums);
    for (const View& buffer : buffers.subspan(1)) {
      const void* operands[] = {so_far, wide_block(buffer, start, count, widened)};
      add.run(sums, operands, count);
      so_far = sums;
    }
    for (const View& buffer : buffers) store(element_at(buffer, start), 1, sums, 1, count);
  }
}

/// CPU devices share one address space, so any thread can do any part of a collective. A sum that
/// may overlap is left for `assist` to share out.
class CpuCommunicator final : public Communicator {
 public:
  void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds /*timeout*/) override {
    if (buffers.size() < 2) return;
    const std::lock_guard lock(mutex_);
    sum_pending();
    pending_.assign(buffers.begin(), buffers.end());
    claimed_ = 0;
    if (overlap == Overlap::no) sum_pending();
  }

  void broadcast(std::span<const View> buffers, int root, Seconds /*timeout*/) override {
    wait();
    const View& source = buffers[static_cast<std::size_t>(root)];
    for (const View& buffer : buffers) {
      if (buffer.data == source.data || source.numel() == 0) continue;
      std::memcpy(buffer.data, source.data, extent_bytes(source));
    }
  }

  void assist() override {
    const std::shared_lock lock(mutex_);
    sum_pending();
  }

  void wait() override {
    const std::lock_guard lock(mutex_);
    sum_pending();
  }

  bool is_broken() const override { return false; }

 private:
  void sum_pending() {
    constexpr Index share = 8192;
    const Index size = pending_.empty() ? 0 : pending_.front().numel();
    for (Index first = 0; (first = claimed_.fetch_add(share)) < size;) {
      sum_into_all(pending_, first, std::min(first + share, size));
    }
  }

  std::shared_mutex
      mutex_;  ///< Shared while summing, so that to own it is to know that all is summed.
  std::vector<View> pending_;
  std::atomic<Index> claimed_{0};
};

}  // namespace lockstep::detail::cpu
