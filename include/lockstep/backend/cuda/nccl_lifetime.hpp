#pragma once

#include <algorithm>
#include <cstdlib>
#include <future>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/backend/cuda/watchdog.hpp"

// This file starts and frees NCCL's ranks. Both wait inside NCCL, without a limit, for other ranks
// or for GPUs. So both run on threads that can be abandoned, while the caller keeps the deadline.
namespace lockstep::detail::cuda {

/// Throws if CUDA_LAUNCH_BLOCKING=1 is set and this process has several ranks. The first rank's
/// launch would wait for its kernel, and that kernel would wait for the second rank's launch.
inline void refuse_blocking_launches(const NcclComms& ranks) {
  const char* text = std::getenv("CUDA_LAUNCH_BLOCKING");
  if (ranks.gpus().size() == 1 || text == nullptr || std::string_view(text) != "1") return;
  fail<DeviceError>("CUDA_LAUNCH_BLOCKING=1 would deadlock NCCL among ", list_gpus(ranks.members()),
                    "; unset it, or debug on one GPU (cuda:0,cuda:0 gives two replicas), or start ",
                    "a process for each GPU");
}

/// Closes the ranks and frees them on another thread. They must have no collective in flight.
inline std::future<void> start_freeing(const std::shared_ptr<NcclComms>& ranks) {
  ranks->close(nullptr);
  return run_detached([ranks] { abort_together({ranks}); });
}

/// Starts this process's ranks within `timeout`, and hands them to the watchdog to watch.
inline void start_ranks(const std::shared_ptr<NcclComms>& ranks, Seconds timeout) {
  refuse_blocking_launches(*ranks);
  allow_for(timeout);
  std::unique_lock allocates_memory(blocking_call_mutex());
  std::future<void> start = run_detached([ranks] { ranks->start(); });
  const bool has_returned = start.wait_until(deadline_after(timeout)) == std::future_status::ready;
  allocates_memory.unlock();
  if (!has_returned) {
    start_freeing(ranks);
    fail<DeviceError>("NCCL did not start on ", list_gpus(ranks->members()), " within ",
                      timeout.count(), " s; check that every GPU and process still answers, or ",
                      "raise .timeout; NCCL_DEBUG=INFO tells how far it got");
  }
  try {
    start.get();
  } catch (const Error& error) {
    start_freeing(ranks).wait_for(hang_policy().grace);
    fail<DeviceError>("NCCL did not start on ", list_gpus(ranks->members()), ": ", error.what());
  }
  Watchdog::instance().watch(ranks);
}

/// The ranks of communicators that have been destroyed. A destructor may run after the CUDA runtime
/// has shut down, so it only adds its ranks here. They are freed later, by a call that is allowed
/// to wait, and until then the watchdog keeps watching them.
class RetiredRanks {
 public:
  void add(std::shared_ptr<NcclComms> ranks) {
    const std::lock_guard lock(mutex_);
    retired_.push_back(std::move(ranks));
  }

  /// Waits for the GPUs of the retired ranks, and frees those ranks. Ranks that were aborted are
  /// freed by their abort.
  void free_all() {
    while (const std::shared_ptr<NcclComms> ranks = take()) {
      if (ranks->is_closed()) continue;
      try {
        drain(ranks->members());
      } catch (...) {
        add(ranks);
        throw;
      }
      const Seconds limit(longest_timeout().load());
      if (start_freeing(ranks).wait_until(deadline_after(limit)) == std::future_status::timeout) {
        fail<DeviceError>("NCCL did not free its ranks on ", list_gpus(ranks->members()),
                          " within ", limit.count(), " s; check with nvidia-smi that they answer");
      }
    }
  }

 private:
  std::shared_ptr<NcclComms> take() {
    const std::lock_guard lock(mutex_);
    if (retired_.empty()) return nullptr;
    std::shared_ptr<NcclComms> last = std::move(retired_.back());
    retired_.pop_back();
    return last;
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<NcclComms>> retired_;
};

}  // namespace lockstep::detail::cuda
