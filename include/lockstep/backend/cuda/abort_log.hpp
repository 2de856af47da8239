#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/hang.hpp"
#include "lockstep/backend/poller.hpp"
#include "lockstep/core/aborts.hpp"

// The watchdog aborts on its own thread, where it cannot throw to anyone. So it logs each abort
// here, and the error is thrown to the next caller that waits for one of the GPUs, or gives it a
// collective or an optimizer step. The abort then counts as reported.
namespace lockstep::detail::cuda {

/// One abort of all the communicators on some GPUs.
struct Abort {
  AbortNumber number = 0;
  std::string reason{};
  /// The communicators' GPUs, and the GPUs that may have received their results by a copy.
  GpuSet gpus = 0;
  /// When the oldest collective that had not ended was issued.
  Clock::time_point first_issued{};
  /// Tells the other processes, if there are any; see `Membership`. The first thread that throws
  /// this abort runs it, and keeps the answer in `group_diagnosis` for the error message.
  std::function<std::string()> broadcast_abort{};

  std::once_flag broadcast_once{};
  std::string group_diagnosis{};
  std::atomic<bool> has_ended{false};  ///< NCCL's kernels have left the GPUs.
  std::atomic<bool> is_reported{false};
};

class AbortLog {
 public:
  LOCKSTEP_VISIBLE static AbortLog& instance() {
    static auto* const log = new AbortLog;
    return *log;
  }

  /// Logs an abort, and writes its number to every GPU that it reaches. It must be called before
  /// NCCL's kernels are released, so that the work queued behind them sees the new number.
  Abort& add(std::string reason, GpuSet members, Clock::time_point first_issued,
             std::function<std::string()> broadcast_abort) {
    const std::lock_guard lock(mutex_);
    Abort& abort = aborts_.emplace_back();
    abort.number = static_cast<AbortNumber>(aborts_.size());
    abort.reason = std::move(reason);
    abort.first_issued = first_issued;
    abort.broadcast_abort = std::move(broadcast_abort);
    const auto reach = [&](Gpu& gpu) {
      abort.gpus |= gpu.bit();
      std::atomic_ref(gpu.mailbox()->last_abort).store(abort.number);
      gpu.last_abort.store(abort.number);
      gpu.may_be_aborted.store(true);
    };
    // The members are updated first. A copy from a member that starts meanwhile then either shows
    // in `sources` below, or sees the member's new number.
    for_each_gpu(members, reach);
    for_each_gpu(~members, [&](Gpu& gpu) {
      if ((gpu.sources() & members) != 0) reach(gpu);
    });
    return abort;
  }

  /// Returns the first abort after `since` that reached the GPU. The caller must know that it
  /// exists.
  Abort& first_after(AbortNumber since, const Gpu& gpu) {
    const std::lock_guard lock(mutex_);
    return *std::find_if(aborts_.begin() + since, aborts_.end(),
                         [&](const Abort& abort) { return (abort.gpus & gpu.bit()) != 0; });
  }

  /// Returns the first abort that has not been thrown to any caller, or null.
  const Abort* first_unreported() {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(aborts_.begin(), aborts_.end(),
                                    [](const Abort& abort) { return !abort.is_reported.load(); });
    return found != aborts_.end() ? &*found : nullptr;
  }

 private:
  std::mutex mutex_;
  /// No abort is ever removed, so references to them stay valid.
  std::deque<Abort> aborts_;
};

/// Notes on every GPU of the abort that a caller has its error. An abort is thrown as one error,
/// and not one for each GPU, so all those GPUs work again afterwards.
inline void note_reported(Abort& abort) {
  for_each_gpu(abort.gpus, [&](Gpu& gpu) {
    AbortNumber known = gpu.last_reported_abort.load();
    while (known < abort.number &&
           !gpu.last_reported_abort.compare_exchange_weak(known, abort.number)) {
    }
    gpu.may_be_aborted.store(true);
  });
  abort.is_reported.store(true);
}

/// Throws the abort's error. It first waits until NCCL's kernels have left the GPUs, since
/// unwinding will release their buffers. The watchdog bounds that wait by declaring a hang.
[[noreturn]] LOCKSTEP_COLD inline void throw_abort(Abort& abort) {
  std::call_once(abort.broadcast_once, [&] {
    if (abort.broadcast_abort) abort.group_diagnosis = abort.broadcast_abort();
  });
  for (const Poller poller; !abort.has_ended.load(); poller.pause()) {
    if (has_hung())
      fail<DeviceError>(*hang_report().load(), abort.group_diagnosis.empty() ? "" : "; ",
                        abort.group_diagnosis);
  }
  if (!drops_errors()) note_reported(abort);
  if (!abort.group_diagnosis.empty()) {
    // If the process group's failure caused the abort, the reason already holds the diagnosis.
    if (abort.reason.find(abort.group_diagnosis) != std::string::npos)
      fail<DeviceError>(abort.reason);
    fail<DeviceError>(abort.reason, "; ", abort.group_diagnosis);
  }
  fail<DeviceError>(abort.reason, "; NCCL was aborted, so what the GPUs computed since is void: ",
                    "call zero_grad() and repeat the step, and if the work was only slow, raise ",
                    ".timeout");
}

/// Throws the first abort that reached the GPU and came after `since` or has not been reported.
inline void throw_if_aborted(const Gpu& gpu, AbortNumber since) {
  since = std::min(since, gpu.last_reported_abort.load());
  if (gpu.last_abort.load() > since) throw_abort(AbortLog::instance().first_after(since, gpu));
}

inline void throw_unreported_abort(const Gpu& gpu) {
  throw_if_aborted(gpu, gpu.last_reported_abort.load());
}

/// Returns an argument for a kernel that is about to be queued. With it the kernel can tell, when
/// it runs, whether `throw_if_aborted(gpu, since)` would throw at that time.
inline AbortCheck abort_check(const Gpu& gpu, AbortNumber since = latest_abort()) {
  return {gpu.mailbox(), std::min(since, gpu.last_reported_abort.load())};
}

}  // namespace lockstep::detail::cuda
