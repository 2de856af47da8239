#pragma once

#include <nccl.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/core/dtype.hpp"

namespace lockstep::detail::cuda {

inline void check(ncclResult_t status, const char* call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  fail<DeviceError>(call, " failed: ", ncclGetErrorString(status), " (", ncclGetLastError(nullptr),
                    "); NCCL_DEBUG=WARN tells more");
}

inline ncclDataType_t nccl_type(DType dtype) {
  constexpr ncclDataType_t types[] = {ncclFloat32, ncclFloat64, ncclBfloat16,
                                      ncclInt64,   ncclUint8,   ncclUint8};
  return types[static_cast<int>(dtype)];
}

/// The address at which the ranks of a new communicator meet.
inline std::string new_nccl_id() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return {id.internal, sizeof id.internal};
}

/// An NCCL rank on each of some GPUs. They are non-blocking, since only those can be aborted
/// safely. After any failure all are aborted together.
class Ranks final : public Abortable, public std::enable_shared_from_this<Ranks> {
 public:
  explicit Ranks(std::vector<Gpu*> gpus) : gpus_(std::move(gpus)), ranks_(gpus_.size(), nullptr) {
    for (const Gpu* gpu : gpus_) members_ |= gpu->bit();
  }

  const std::vector<Gpu*>& gpus() const { return gpus_; }
  GpuSet members() const override { return members_; }
  bool is_aborted() const { return is_aborted_.load(); }

  void start(const Membership& membership, Seconds timeout) {
    ncclUniqueId id{};
    membership.ticket.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    in_one_group("ncclCommInitRankConfig", timeout, [&](std::size_t rank, ncclComm_t& handle) {
      return ncclCommInitRankConfig(&handle, membership.ranks, id,
                                    membership.first_rank + static_cast<int>(rank), &config);
    });
  }

  /// Makes `call(rank, handle)` for every rank, and returns once NCCL has queued them all.
  template <class Call>
  void in_one_group(const char* name, Seconds timeout, const Call& call) {
    const DeviceGuard guard(gpus_.front()->context);
    const std::lock_guard no_blocking_calls(blocking_call_mutex());
    const std::lock_guard lock(mutex_);
    throw_if_aborted();
    try {
      check(ncclGroupStart(), "ncclGroupStart");
      try {
        for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
          const DeviceGuard on_rank(gpus_[rank]->context);
          check(call(rank, ranks_[rank]), name);
        }
      } catch (...) {
        static_cast<void>(ncclGroupEnd());
        throw;
      }
      check(ncclGroupEnd(), name);
      for (const Poller poller; is_in_progress(name); poller.pause()) {
        if (poller.waited() <= timeout) continue;
        fail<DeviceError>(name, " did not end within ", timeout.count(),
                          " s; check that every GPU still answers, or raise the timeout");
      }
    } catch (const Error& error) {
      abort_for(error);
      throw_if_aborted();
    }
  }

  /// Has waits enforce a collective's deadline.
  void watch(const std::shared_ptr<const PendingCollective>& collective) {
    const std::lock_guard lock(mutex_);
    throw_if_aborted();
    Watchlist::instance().add({shared_from_this(), collective});
  }

  void poll_for_errors() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || is_aborted()) return;
    const DeviceGuard guard(gpus_.front()->context);
    try {
      is_in_progress("a collective");
    } catch (const Error& error) {
      abort_for(error);
    }
  }

  /// Does not wait for `blocking_call_mutex`, whose holder may be stuck behind these collectives.
  void abort(const std::string& reason) override {
    const std::lock_guard lock(mutex_);
    if (!is_aborted()) abort_all(reason);
  }

  void throw_if_aborted() const override {
    if (is_aborted()) throw DeviceError(reason_);
  }

  /// Frees the ranks, whose collectives have all ended.
  void close() {
    const std::lock_guard no_blocking_calls(blocking_call_mutex());
    const std::lock_guard lock(mutex_);
    Watchlist::instance().remove(*this);
    release_ranks();
  }

 private:
  bool is_in_progress(const char* name) const {
    bool any = false;
    for (ncclComm_t rank : ranks_) {
      if (rank == nullptr) continue;
      ncclResult_t state = ncclSuccess;
      check(ncclCommGetAsyncError(rank, &state), "ncclCommGetAsyncError");
      check(state, name);
      any |= state == ncclInProgress;
    }
    return any;
  }

  void abort_for(const Error& error) {
    abort_all(concat("the communicator of ", list_gpus(members_), " was aborted: ", error.what()));
  }

  /// The work queued behind an aborted collective runs on with wrong data. Until that is over, the
  /// mailboxes tell optimizer steps to leave the weights alone.
  void abort_all(const std::string& reason) {
    constexpr std::chrono::seconds grace(10);
    const std::shared_ptr<Ranks> keep_alive = shared_from_this();
    reason_ = reason;
    is_aborted_.store(true);
    for (const Gpu* gpu : gpus_) std::atomic_ref<int>(gpu->mailbox()->is_aborted).store(1);
    release_ranks();
    Watchlist::instance().remove(*this);
    const Poller poller;
    for (Gpu* gpu : gpus_) {
      const Mark end = gpu->compute.mark();
      while (!end->is_reached() && poller.waited() < grace) poller.pause();
      std::atomic_ref<int>(gpu->mailbox()->is_aborted).store(0);
      gpu->may_be_aborted.store(true);
    }
  }

  /// Unlike `ncclCommDestroy`, this never waits for a peer.
  void release_ranks() {
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      const DeviceGuard guard(gpus_[rank]->context);
      if (ranks_[rank] != nullptr) static_cast<void>(ncclCommAbort(ranks_[rank]));
      ranks_[rank] = nullptr;
    }
  }

  const std::vector<Gpu*> gpus_;
  GpuSet members_ = 0;
  std::mutex mutex_;  ///< NCCL lets one thread at a time use a rank.
  std::vector<ncclComm_t> ranks_;
  std::string reason_;
  std::atomic<bool> is_aborted_{false};
};

}  // namespace lockstep::detail::cuda
