#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/communicator.hpp"
#include "lockstep/backend/cuda/discovery.hpp"
#include "lockstep/backend/cuda/link_check.hpp"
#include "lockstep/backend/cuda/nvtx.hpp"
#include "lockstep/backend/cuda/pinned.hpp"
#include "lockstep/backend/cuda/queue.hpp"
#include "lockstep/backend/cuda/timer.hpp"
#include "lockstep/core/config.hpp"

// The CUDA back end. `CudaBackend` makes one `CudaQueue` (queue.hpp) for each GPU in use, and the
// queue hands each call to one of these parts:
// - Memory: allocator.hpp caches device memory, and pinned.hpp page-locked host memory.
// - Copies: transfers.hpp moves data to and from the host, and peer_copies.hpp between GPUs.
// - Operations: each runs under a `Launcher` (launch.hpp). It launches our own kernels (kernels/),
//   cuBLASLt (matmul.hpp) or cuDNN (conv.hpp).
// - Errors: a kernel reports a fault through signals.hpp, and faults.hpp throws it at the next
//   wait.
// Collectives go through NCCL (communicator.hpp). A thread (watchdog.hpp) aborts one that misses
// its deadline, and abort_log.hpp carries the error to the next caller.
//
// Three rules hold throughout.
// - Stream order. A GPU has a compute, a communication and an upload stream (gpu.hpp), and all
//   device memory belongs to the compute stream. Another stream waits for the compute stream before
//   it uses a block, and the compute stream waits for that stream before the block is released. So
//   a released block can be handed out again at once, even if kernels that use it are still queued.
// - Waits. The host waits for a GPU by polling an event (wait.hpp), because a wait inside the
//   driver could have no deadline.
// - Locks. `Gpu::mutex` is held while an operation is queued. An allocator's mutex is taken after
//   it, and `blocking_call_mutex()` (process.hpp) after both.
namespace lockstep::detail::cuda {

/// Starts the driver only when a GPU is asked for, and each GPU only when it is first used. The
/// `Gpu`s, their queues and the pinned allocator are never destroyed, so a tensor with static
/// storage can still release its memory at exit.
class CudaBackend final : public Backend {
 public:
  int device_count() override { return discovery().count(); }
  std::string describe() override { return discovery().describe(); }

  CudaQueue& queue(int index) override {
    refuse_forked_child();
    discovery().require(index);
    std::atomic<CudaQueue*>& slot = queues_[static_cast<std::size_t>(index)];
    if (CudaQueue* existing = slot.load(std::memory_order_acquire)) return *existing;
    const std::lock_guard lock(mutex_);
    if (slot.load() == nullptr) {
      Gpu& gpu = start(index);
      if (pinned_.load() == nullptr) pinned_.store(new PinnedAllocator(gpu));
      slot.store(new CudaQueue(gpu, *pinned_.load()));
    }
    return *slot.load();
  }

  std::unique_ptr<Communicator> connect(std::span<const Device> devices, Seconds timeout) override {
    const DeviceGuard guard(queue(devices.front().index()).endpoint().gpu.context);
    return init_rank(
        devices, {.unique_id = new_nccl_id(), .ranks = static_cast<int>(devices.size())}, timeout);
  }

  /// Includes NCCL_HOSTID, because NCCL treats one card as two if the processes that share it give
  /// different names for their host.
  std::string identify(int index) override {
    const char* host = std::getenv("NCCL_HOSTID");
    return discovery().uuid(index) + (host != nullptr ? concat(" of ", host) : "");
  }
  std::string new_unique_id() override { return new_nccl_id(); }

  std::unique_ptr<Communicator> init_rank(std::span<const Device> devices,
                                          const Membership& membership, Seconds timeout) override {
    std::vector<Endpoint> ends;
    std::vector<Gpu*> gpus;
    for (const Device device : devices) {
      gpus.push_back(&ends.emplace_back(queue(device.index()).endpoint()).gpu);
    }
    // NCCL's start could block behind an abort that is still running. Throwing that abort first
    // waits for its end.
    for (const Gpu* gpu : gpus) throw_unreported_abort(*gpu);
    retired_.free_all();
    const auto ranks = std::make_shared<NcclComms>(gpus, membership);
    std::vector<LinkCheck> checks = link_checks(ends, *ranks);
    for (LinkCheck& links : checks) links.check_copies();
    auto communicator = std::make_unique<NcclCommunicator>(ranks, retired_, timeout);
    for (LinkCheck& links : checks) links.check_sum(*communicator, timeout);
    if (checks.size() > 1) {
      const std::lock_guard lock(mutex_);
      checked_.insert(ranks->members());
    }
    return communicator;
  }

  void enforce_deadlines() override { Watchdog::instance().await_round(); }

  void empty_cache() override {
    if (is_forked_child()) return;
    retired_.free_all();
    for (const std::atomic<CudaQueue*>& slot : queues_) {
      if (CudaQueue* used = slot.load()) used->empty_cache();
    }
    if (PinnedAllocator* pinned = pinned_.load()) pinned->empty_cache();
  }

  /// Returns null until some GPU is in use, since pinning memory needs a context.
  Allocator* pinned_allocator() override { return is_forked_child() ? nullptr : pinned_.load(); }

  std::unique_ptr<Timer> new_timer(int index) override {
    return std::make_unique<EventTimer>(queue(index).endpoint().gpu);
  }
  void push_range(const char* name) noexcept override { push_nvtx_range(name); }
  void pop_range() noexcept override { pop_nvtx_range(); }

 private:
  static const Discovery& discovery() {
    static const auto* const found = new Discovery;
    return *found;
  }

  /// Returns the tests for a new communicator: one with a small buffer, and one with a buffer of a
  /// gradient bucket's size, for which NCCL may take another path. Within one process, the large
  /// test runs once for each set of GPUs, and is skipped if memory is short. Across processes it
  /// always runs, because they must all issue the same collectives.
  std::vector<LinkCheck> link_checks(std::span<const Endpoint> ends, const NcclComms& ranks) {
    std::vector<LinkCheck> checks;
    checks.emplace_back(ends, ranks, LinkCheck::small_bytes);
    if (const std::lock_guard lock(mutex_);
        !ranks.spans_processes() && checked_.contains(ranks.members())) {
      return checks;
    }
    try {
      checks.emplace_back(ends, ranks, LinkCheck::bucket_bytes);
    } catch (const OutOfMemory&) {
      if (ranks.spans_processes()) throw;
    }
    return checks;
  }

  /// Stops the watchdog, and tells later destructors not to call CUDA. Exit handlers and static
  /// destructors run in reverse order of registration. This one is registered after a GPU has
  /// started, so it runs before the CUDA runtime shuts down.
  static void at_exit() {
    if (!is_forked_child()) Watchdog::instance().finish();
    exit_flag().store(true);
  }

  static Gpu& start(int index) {
    Watchdog::instance();
    CUcontext context = Driver::instance().primary_context(index);
    // If the constructor throws halfway, its members' destructors also need the context.
    const DeviceGuard guard(context);
    auto* gpu = new Gpu(index, context);
    started_gpu(index).store(gpu);
    static_cast<void>(std::atexit(at_exit));
    return *gpu;
  }

  /// Held while a GPU starts. A queue that already exists is found without it.
  HangAwareMutex mutex_;
  std::array<std::atomic<CudaQueue*>, max_gpus> queues_{};
  std::atomic<PinnedAllocator*> pinned_{nullptr};
  RetiredRanks retired_;
  std::set<GpuSet> checked_;  ///< The sets that have passed the large test. Guarded by `mutex_`.
};

/// The back end is never destroyed, because the CUDA runtime may be gone by the time that static
/// destructors run.
LOCKSTEP_VISIBLE inline Backend& backend() {
  static auto* const instance = new CudaBackend;
  return *instance;
}

}  // namespace lockstep::detail::cuda
