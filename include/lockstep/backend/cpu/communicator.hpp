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

/// Adds the elements [first, last) of two or more `terms`, in their order, and stores the sums in
/// every output, where element `first` goes to the index `first_output`. Reduced precision is added
/// as float and rounded once. It works in blocks, so that each sum is stored while it is in cache.
inline void sum_into(std::span<const View> outputs, Index first_output, std::span<const View> terms,
                     Index first, Index last) {
  constexpr Index block = 512;
  const DType dtype = terms[0].dtype;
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
    const void* so_far = wide_block(terms[0], start, count, sums);
    for (const View& term : terms.subspan(1)) {
      const void* operands[] = {so_far, wide_block(term, start, count, widened)};
      add.run(sums, operands, count);
      so_far = sums;
    }
    for (const View& output : outputs) {
      store(element_at(output, first_output + start - first), 1, sums, 1, count);
    }
  }
}

/// Runs collectives among the CPU devices of one process. They share an address space, so any
/// thread can do any part of the work. An `Overlap::yes` sum is only noted as pending; the
/// threads that call `assist` then sum it in chunks, and `wait` or the next collective sums what is
/// left. Every other collective runs on the calling thread.
class CpuCommunicator final : public Communicator {
 public:
  void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds /*timeout*/) override {
    start_sum({}, buffers, overlap);
  }

  void reduce_scatter_in_place(std::span<const View> blocks, std::span<const View> buffers,
                               Overlap overlap, Seconds /*timeout*/) override {
    start_sum(blocks, buffers, overlap);
  }

  void broadcast(std::span<const View> buffers, int root, Seconds /*timeout*/) override {
    wait();
    for (const View& buffer : buffers) copy_to(buffer, 0, buffers[static_cast<std::size_t>(root)]);
  }

  void all_gather(std::span<const View> outputs, std::span<const View> inputs,
                  Seconds /*timeout*/) override {
    wait();
    for (const View& output : outputs) {
      for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
        copy_to(output, static_cast<Index>(rank) * inputs[rank].numel(), inputs[rank]);
      }
    }
  }

  void reduce_scatter(std::span<const View> outputs, std::span<const View> inputs,
                      Seconds /*timeout*/) override {
    wait();
    if (inputs.size() == 1) return copy_to(outputs.front(), 0, inputs.front());
    const Index count = outputs.front().numel();
    for (std::size_t rank = 0; rank < outputs.size(); ++rank) {
      const Index first = static_cast<Index>(rank) * count;
      sum_into(outputs.subspan(rank, 1), 0, inputs, first, first + count);
    }
  }

  void assist(int rank) override {
    const std::shared_lock lock(mutex_);
    sum_pending(rank);
  }

  void wait() override {
    const std::lock_guard lock(mutex_);
    sum_pending();
  }

  bool is_broken() const override { return false; }

 private:
  /// Copies `source` into `buffer` from the index `first` on, unless it already lies there.
  static void copy_to(const View& buffer, Index first, const View& source) {
    if (source.numel() == 0 || element_at(buffer, first) == source.data) return;
    std::memcpy(element_at(buffer, first), source.data, extent_bytes(source));
  }

  void start_sum(std::span<const View> blocks, std::span<const View> buffers, Overlap overlap) {
    if (buffers.size() < 2) return;
    const std::lock_guard lock(mutex_);
    sum_pending();
    pending_.assign(buffers.begin(), buffers.end());
    blocks_.assign(blocks.begin(), blocks.end());
    if (claimed_.size() < buffers.size())
      claimed_ = std::vector<std::atomic<Index>>(buffers.size());
    for (std::atomic<Index>& first : claimed_) first.store(0, std::memory_order_relaxed);
    if (overlap == Overlap::no) sum_pending();
  }

  /// Claims and sums chunks of the pending collective until none is left. The caller holds `mutex_`
  /// in either mode. A reduce-scatter starts with the block of rank `own`, whose sums are then in
  /// the cache of the thread that updates it.
  void sum_pending(std::size_t own = 0) {
    if (pending_.empty()) return;
    if (blocks_.empty()) return sum_block(0, pending_);
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const std::size_t rank = (own + i) % blocks_.size();
      sum_block(rank, {&blocks_[rank], 1});
    }
  }

  /// An all-reduce is one block, with an output on every device.
  void sum_block(std::size_t block, std::span<const View> outputs) {
    constexpr Index chunk = 8192;
    const Index size = outputs.front().numel();
    const Index start = static_cast<Index>(block) * size;
    for (Index first = 0; (first = claimed_[block].fetch_add(chunk)) < size;) {
      sum_into(outputs, first, pending_, start + first, start + std::min(first + chunk, size));
    }
  }

  /// Assisting threads hold it in shared mode. So a thread that holds it exclusively knows that
  /// every claimed chunk has been summed.
  std::shared_mutex mutex_;
  std::vector<View> pending_;
  std::vector<View> blocks_;  ///< Those of a pending reduce-scatter; none for an all-reduce.
  /// For each block, the first element that no thread has claimed.
  std::vector<std::atomic<Index>> claimed_;
};

}  // namespace lockstep::detail::cpu
