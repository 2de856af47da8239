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

/// A bit for each GPU.
using GpuSet = std::uint64_t;

/// One GPU's streams, and what is known of the work on them. It lasts as long as the process.
///
/// All memory belongs to `compute`: another stream that uses some follows `compute` first, and is
/// followed by it afterwards. So a block is free for new work the moment that it is released.
struct Gpu {
  /// `primary` is current.
  Gpu(int device, CUcontext primary)
      : index(device),
        context(primary),
        compute(device, context, 0),
        // Peers spin until a collective's kernel starts here, so it goes ahead of other kernels.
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
  /// The GPUs whose faults and collectives can have reached the work queued here.
  GpuSet sources() const { return bit() | senders_.load(); }

  /// Follows the queueing of a copy or a collective that brings data here.
  void note_senders(GpuSet senders) {
    const std::lock_guard lock(senders_mutex_);
    senders_ |= senders;
    ++receive_count_;
  }
  std::uint64_t receive_count() const { return receive_count_.load(); }
  /// Follows a wait for the compute stream, and takes the `receipts` from before it.
  void forget_senders(std::uint64_t awaited) {
    const std::lock_guard lock(senders_mutex_);
    if (receive_count_ == awaited) senders_ = 0;
  }

  const int index;
  CUctx_st* const context;
  int multiprocessors = 0;
  Stream compute;
  Stream communication;
  Stream uploads;
  DeviceMemory signal_memory;
  PinnedMemory mailbox_memory;

  /// Held while an operation is queued. It guards the vendors' handles, and keeps a kernel's first
  /// launch, which waits for the device, from falling between the launches of a collective.
  HangAwareMutex mutex;
  /// Under `mutex`: see `Launcher::keep_pace`.
  std::uint64_t operations = 0;
  std::array<EventPtr, 8> pace_events;
  /// Those that copies have gone to or come from.
  std::atomic<GpuSet> peers{0};
  /// Those whose direct copies arrive here garbled.
  std::atomic<GpuSet> faulty_sources{0};
  /// The latest abort that has reached this GPU, and the latest that a caller has been told of.
  std::atomic<AbortNumber> last_abort{0};
  std::atomic<AbortNumber> last_reported_abort{0};
  /// Whether `Signals::is_halted` may be out of date.
  std::atomic<bool> may_be_aborted{false};

 private:
  std::mutex senders_mutex_;
  /// Those that have sent data here, directly or not, since the last synchronisation.
  std::atomic<GpuSet> senders_{0};
  std::atomic<std::uint64_t> receive_count_{0};
};

/// Null until a GPU's first use.
LOCKSTEP_VISIBLE inline std::atomic<Gpu*>& started_gpu(int index) {
  static constinit std::array<std::atomic<Gpu*>, max_gpus> gpus{};
  return gpus[static_cast<std::size_t>(index)];
}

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
