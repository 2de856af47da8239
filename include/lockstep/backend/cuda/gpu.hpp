#pragma once

#include <cuda_runtime.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <new>
#include <string>

#include "lockstep/backend/cuda/context.hpp"
#include "lockstep/backend/cuda/owned.hpp"
#include "lockstep/backend/cuda/signals.hpp"
#include "lockstep/backend/cuda/streams.hpp"
#include "lockstep/core/device.hpp"

namespace lockstep::detail::cuda {

inline constexpr int max_gpus = 64;

/// A set of GPUs, in which bit i stands for cuda:i.
using GpuSet = std::uint64_t;

/// One GPU's streams, and what the host knows of the work on them. It is never destroyed.
///
/// All device memory belongs to `compute`. Another stream that uses a block first waits for an
/// event on `compute`, and `compute` waits for that stream before the block is released. So a block
/// can be given to new work the moment that it is released.
struct Gpu {
  /// The caller has made `primary` current.
  Gpu(int device, CUcontext primary)
      : index(device),
        context(primary),
        compute(device, context, 0),
        // The other ranks spin until a collective's kernel starts here, so it gets a higher
        // priority than other kernels.
        communication(device, context, -1),
        uploads(device, context, 0) {
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, index),
          "cudaDeviceGetAttribute");
    const std::lock_guard lock(blocking_call_mutex());
    check(cudaMalloc(signal_memory.put(), sizeof(Signals)), "cudaMalloc");
    check(cudaHostAlloc(mailbox_memory.put(), sizeof(Mailbox),
                        cudaHostAllocPortable | cudaHostAllocMapped),
          "cudaHostAlloc");
    new (mailbox_memory.get()) Mailbox{};
    compute.zero(signals(), sizeof(Signals));
  }

  Device device() const { return {DeviceKind::cuda, index}; }
  GpuSet bit() const { return GpuSet{1} << static_cast<unsigned>(index); }
  Signals* signals() const { return static_cast<Signals*>(signal_memory.get()); }
  Mailbox* mailbox() const { return static_cast<Mailbox*>(mailbox_memory.get()); }
  /// Returns this GPU and those that have sent it data. A fault or an abort on any of them may have
  /// left wrong data for the work that is queued here.
  GpuSet sources() const { return bit() | senders_.load(); }

  /// Call this after queueing a copy or a collective that brings data from `senders` to this GPU.
  void note_senders(GpuSet senders) {
    const std::lock_guard lock(senders_mutex_);
    senders_ |= senders;
    ++receive_count_;
  }
  std::uint64_t receive_count() const { return receive_count_.load(); }
  /// Call this after a wait for the compute stream, with the `receive_count()` from before the
  /// wait. If another thread has queued a transfer meanwhile, the wait did not cover it, and the
  /// senders are kept.
  void forget_senders(std::uint64_t awaited) {
    const std::lock_guard lock(senders_mutex_);
    if (receive_count_ == awaited) senders_ = 0;
  }

  const int index;
  CUctx_st* const context;
  int multiprocessors = 0;
  Stream compute;        ///< Runs all operations, and every copy that `uploads` does not.
  Stream communication;  ///< Runs collectives, so that they can overlap with backward.
  Stream uploads;        ///< Overlaps uploads with kernels; see `HostTransfers::upload`.
  DeviceMemory signal_memory;
  PinnedMemory mailbox_memory;

  /// Held while an operation is queued. It guards the cuBLASLt and cuDNN handles and plans, which
  /// serve one thread at a time. A collective takes it too: a kernel's first launch loads its code
  /// and waits for the device, and would deadlock if it fell between the launches of a collective's
  /// ranks.
  HangAwareMutex mutex;
  /// These two belong to `Launcher::keep_pace`, and are guarded by `mutex`.
  std::uint64_t operations = 0;
  std::array<EventPtr, 8> pace_events;
  /// The GPUs that direct copies have gone to or come from. Peer access to them has been enabled,
  /// where the machine has it.
  std::atomic<GpuSet> peers{0};
  /// The GPUs whose direct copies arrived here with wrong data in the link check. Their copies go
  /// through the host.
  std::atomic<GpuSet> faulty_sources{0};
  /// The latest abort that has reached this GPU, and the latest that has been thrown to a caller.
  std::atomic<AbortNumber> last_abort{0};
  std::atomic<AbortNumber> last_reported_abort{0};
  /// Set when `Signals::is_halted` may be out of date. The next optimizer step then queues a kernel
  /// that refreshes it.
  std::atomic<bool> may_be_aborted{false};

 private:
  std::mutex senders_mutex_;
  /// The GPUs that have sent data here, directly or through others, since the host last waited for
  /// the compute stream.
  std::atomic<GpuSet> senders_{0};
  std::atomic<std::uint64_t> receive_count_{0};
};

/// Holds null until the GPU's first use. It can be read without a lock.
LOCKSTEP_VISIBLE inline std::atomic<Gpu*>& started_gpu(int index) {
  static constinit std::array<std::atomic<Gpu*>, max_gpus> gpus{};
  return gpus[static_cast<std::size_t>(index)];
}

/// Calls `visit(gpu)` for those GPUs of the set that have been started.
template <class Visit>
void for_each_gpu(GpuSet set, const Visit& visit) {
  for (int index = 0; set != 0; ++index, set >>= 1U) {
    Gpu* gpu = (set & 1U) != 0 ? started_gpu(index).load() : nullptr;
    if (gpu != nullptr) visit(*gpu);
  }
}

inline std::string list_gpus(GpuSet set) {
  std::string text;
  for_each_gpu(set,
               [&](const Gpu& gpu) { text += (text.empty() ? "" : ", ") + gpu.device().str(); });
  return text;
}

}  // namespace lockstep::detail::cuda
