#pragma once

#include <nccl.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/abort_log.hpp"
#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/in_flight.hpp"
#include "lockstep/backend/poller.hpp"
#include "lockstep/core/dtype.hpp"

namespace lockstep::detail::cuda {

inline void check(ncclResult_t status, const char* call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  fail<DeviceError>(call, " failed: ", ncclGetErrorString(status), " (", ncclGetLastError(nullptr),
                    "); NCCL_DEBUG=WARN tells more");
}

inline ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return ncclFloat32;
    case DType::float64: return ncclFloat64;
    case DType::bfloat16: return ncclBfloat16;
    case DType::float16: return ncclFloat16;
    case DType::int64: return ncclInt64;
    case DType::uint8:
    case DType::boolean: return ncclUint8;
  }
  fail("NCCL has no type for ", dtype);
}

/// Returns a unique id, which holds the address at which the ranks of a new communicator find each
/// other.
inline std::string new_nccl_id() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  return {id.internal, sizeof id.internal};
}

/// This process's ranks of one NCCL communicator, each on a GPU of its own.
///
/// They are started in NCCL's blocking mode, because a non-blocking communicator starts a thread
/// for every collective. `NCCL_COMM_BLOCKING=0` overrides that, and everything here works in either
/// mode. An abort frees the ranks, so it must not happen while a thread is inside NCCL with them.
/// For that reason every NCCL call on them holds `mutex_`.
class NcclComms {
 public:
  NcclComms(std::vector<Gpu*> gpus, Membership membership)
      : gpus_(std::move(gpus)), membership_(std::move(membership)), ranks_(gpus_.size(), nullptr) {
    for (const Gpu* gpu : gpus_) members_ |= gpu->bit();
  }

  const std::vector<Gpu*>& gpus() const { return gpus_; }
  GpuSet members() const { return members_; }
  const Membership& membership() const { return membership_; }
  bool spans_processes() const { return membership_.ranks > std::ssize(gpus_); }
  InFlight& in_flight() { return in_flight_; }

  /// Returns when the ranks of all processes have started. In blocking mode nothing can interrupt
  /// that wait.
  void start() {
    ncclUniqueId id{};
    membership_.unique_id.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    in_one_group("ncclCommInitRankConfig", [&](std::size_t rank, ncclComm_t& handle) {
      return ncclCommInitRankConfig(&handle, membership_.ranks, id,
                                    membership_.first_rank + static_cast<int>(rank), &config);
    });
  }

  /// Calls `call(rank, handle)` for every rank inside one NCCL group, and returns once NCCL has
  /// queued them all. In non-blocking mode `close` also ends that wait. It leaves one of the GPUs
  /// current, so the caller must restore its own.
  template <class Call>
  void in_one_group(const char* name, const Call& call) {
    const std::lock_guard lock(mutex_);
    if (is_closed()) return;
    check(ncclGroupStart(), "ncclGroupStart");
    try {
      for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
        Driver::instance().make_current(gpus_[rank]->context);
        check(call(rank, ranks_[rank]), name);
      }
    } catch (...) {
      static_cast<void>(ncclGroupEnd());
      throw;
    }
    check(ncclGroupEnd(), name);
    for (const Poller poller; is_in_progress(name) && !is_closed();) poller.pause();
  }

  /// Throws NCCL's asynchronous error, if there is one. It makes no CUDA call and never waits, so
  /// the watchdog's thread may call it.
  void throw_background_error() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock && !is_closed()) is_in_progress("a collective");
  }

  /// Makes the ranks refuse further collectives. `cause` is the abort that callers will get as an
  /// error, or null if the ranks are merely being freed.
  void close(Abort* cause) {
    cause_.store(cause);
    is_closed_.store(true);
  }
  bool is_closed() const { return is_closed_.load(); }
  Abort* cause() const { return cause_.load(); }

  void throw_if_aborted() const {
    if (Abort* abort = cause()) throw_abort(*abort);
  }

  /// Aborts the ranks. It must be called inside an NCCL group, where it only raises the flags that
  /// end the ranks' kernels; the group's end frees the ranks. Returns false, and does nothing,
  /// while another thread is inside NCCL with them.
  bool try_abort() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    for (ncclComm_t& rank : ranks_) {
      if (rank != nullptr) static_cast<void>(ncclCommAbort(std::exchange(rank, nullptr)));
    }
    return true;
  }

 private:
  /// Returns whether NCCL is still working on the last call, and throws if that call has failed.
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

  const std::vector<Gpu*> gpus_;
  const Membership membership_;
  GpuSet members_ = 0;
  std::mutex mutex_;
  std::vector<ncclComm_t> ranks_;
  InFlight in_flight_;
  std::atomic<Abort*> cause_{nullptr};
  std::atomic<bool> is_closed_{false};
};

/// Ends the kernels of closed communicators and frees their ranks. It waits without a limit for
/// their GPUs, and for threads that are inside NCCL, so it must run on a thread that can be
/// abandoned.
///
/// One NCCL group raises all the abort flags before anything is freed. Otherwise, freeing the first
/// communicator would wait for ever for the kernel of a second on the same GPU.
inline void abort_together(std::vector<std::shared_ptr<NcclComms>> left) {
  CUcontext context = left.front()->gpus().front()->context;
  static_cast<void>(ncclGroupStart());
  for (const Poller poller; !left.empty(); poller.pause()) {
    refuse_after_hang();
    std::erase_if(left, [](const std::shared_ptr<NcclComms>& ranks) { return ranks->try_abort(); });
  }
  // A thread may hold this lock in a call that waits for NCCL's kernels. The flags have just ended
  // those kernels, so that thread will let go.
  const std::lock_guard frees_memory(blocking_call_mutex());
  Driver::instance().make_current(context);
  static_cast<void>(ncclGroupEnd());
}

}  // namespace lockstep::detail::cuda
