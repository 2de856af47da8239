#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/pinned.hpp"

// Copies from one GPU to another. Each runs on the target's compute stream, which first waits for
// the work that is queued on the source's.
namespace lockstep::detail::cuda {

/// Lets `gpu` reach `peer`'s memory without going through the host, if the machine can do that. It
/// is tried once for each pair. Without peer access, the driver stages the copies itself.
inline void enable_peer_access(Gpu& gpu, const Gpu& peer) {
  if ((gpu.peers.fetch_or(peer.bit()) & peer.bit()) != 0) return;
  const DeviceGuard guard(gpu.context);
  int is_reachable = 0;
  check(cudaDeviceCanAccessPeer(&is_reachable, gpu.index, peer.index), "cudaDeviceCanAccessPeer");
  if (is_reachable == 0) return;
  const std::lock_guard lock(blocking_call_mutex());
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer.index, 0);
  if (status == cudaErrorPeerAccessAlreadyEnabled || status == cudaErrorTooManyPeers) {
    return forget(status);
  }
  check(status, "cudaDeviceEnablePeerAccess");
}

/// The copies that leave one GPU. They run on the targets' streams, so the source's later work
/// could overwrite or reuse the memory that they read. The source's compute stream must therefore
/// wait for them, but it can put that off until `join`, and compute meanwhile.
class OutgoingCopies {
 public:
  OutgoingCopies(Gpu& source, PinnedAllocator& pinned) : source_(source), pinned_(pinned) {}

  /// Queues a copy. The caller must keep `from` alive and unchanged until `join`.
  void start(Gpu& target, void* to, const void* from, std::size_t bytes) {
    if (bytes == 0) return;
    if (&target == &source_) return target.compute.copy(to, from, bytes, cudaMemcpyDeviceToDevice);
    if ((target.faulty_sources.load() & source_.bit()) != 0) {
      copy_through_host(target, to, from, bytes);
    } else {
      copy_directly(target, to, from, bytes);
    }
    target.note_senders(source_.sources());
    // The target now lists the source as a sender, so any later abort reaches it too. An earlier
    // one did not, and the copied data may be void, so that abort is thrown here.
    if (source_.last_abort.load() == source_.last_reported_abort.load()) return;
    join();
    throw_unreported_abort(source_);
  }

  /// Makes the source's compute stream wait for all copies started so far. The host does not wait.
  void join() {
    if (!has_any_.load()) return;
    refuse_forked_child();
    const std::lock_guard lock(source_.mutex);
    for (const EventPtr& end : ends_) source_.compute.wait(end);
    ends_.clear();
    has_any_.store(false);
  }

 private:
  void copy_directly(Gpu& target, void* to, const void* from, std::size_t bytes) {
    const DeviceGuard guard(target.context);
    const std::scoped_lock lock(target.mutex, source_.mutex);
    enable_peer_access(target, source_);
    enable_peer_access(source_, target);
    target.compute.wait(source_.compute.record());
    check(cudaMemcpyPeerAsync(to, target.index, from, source_.index, bytes, target.compute.get()),
          "cudaMemcpyPeerAsync");
    ends_.push_back(target.compute.record());
    has_any_.store(true);
  }

  /// Copies piece by piece through pinned memory, for a pair of GPUs whose direct copies failed the
  /// link check. The source's own stream reads `from`, so `join` has nothing to wait for.
  void copy_through_host(Gpu& target, void* to, const void* from, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes; done += Staging::most_bytes) {
      const Staging staging(pinned_, std::min(Staging::most_bytes, bytes - done));
      source_.compute.copy(staging.data, static_cast<const std::byte*>(from) + done, staging.bytes,
                           cudaMemcpyDeviceToHost);
      target.compute.wait(pinned_.note_copy(staging.data, source_.compute));
      target.compute.copy(static_cast<std::byte*>(to) + done, staging.data, staging.bytes,
                          cudaMemcpyHostToDevice);
      pinned_.note_copy(staging.data, target.compute);
    }
  }

  Gpu& source_;
  PinnedAllocator& pinned_;
  /// An event behind each copy that has not been joined. Guarded by the source's mutex.
  std::vector<EventPtr> ends_;
  std::atomic<bool> has_any_{false};  ///< Lets `join` skip the lock when `ends_` is empty.
};

}  // namespace lockstep::detail::cuda
