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

// The record of aborts, from which callers get their errors. The watchdog aborts on a thread of its
// own, so the error waits here until some caller waits for one of the GPUs, or gives it a
// collective or an optimizer step.
namespace lockstep::detail::cuda {

/// One abort of all the communicators on some GPUs.
struct Abort {
  AbortNumber number = 0;
  std::string reason{};
  /// The communicators' GPUs, and those that may have got their results by a copy.
  GpuSet gpus = 0;
  /// When the oldest collective that had not ended was issued.
  Clock::time_point first_issued{};
  /// From `Membership`. The first caller to be told runs it, and adds its answer to the error.
  std::function<std::string()> broadcast_abort{};

  std::once_flag roll_called{};
  std::string roll{};
  std::atomic<bool> has_ended{false};  ///< NCCL's kernels have left the GPUs.
  std::atomic<bool> is_reported{false};
};

class AbortLog {
 public:
  LOCKSTEP_VISIBLE static AbortLog& instance() {
    static auto* const log = new AbortLog;
    return *log;
  }

  /// Comes before NCCL's kernels are released, so that the work behind them sees the new number.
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
    // The members go first: a copy that starts now either is seen below, or sees their number.
    for_each_gpu(members, reach);
    for_each_gpu(~members, [&](Gpu& gpu) {
      if ((gpu.sources() & members) != 0) reach(gpu);
    });
    return abort;
  }

  /// The first abort after `since` that reached the GPU. There is one.
  Abort& first_after(AbortNumber since, const Gpu& gpu) {
    const std::lock_guard lock(mutex_);
    return *std::find_if(aborts_.begin() + since, aborts_.end(),
                         [&](const Abort& abort) { return (abort.gpus & gpu.bit()) != 0; });
  }

  /// Null if callers have been told of all.
  const Abort* first_unreported() {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(aborts_.begin(), aborts_.end(),
                                    [](const Abort& abort) { return !abort.is_reported.load(); });
    return found != aborts_.end() ? &*found : nullptr;
  }

 private:
  std::mutex mutex_;
  std::deque<Abort> aborts_;  ///< None is ever removed, so references to them last.
};

/// One abort makes one error, so all its GPUs work again afterwards.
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

/// Throws once NCCL's kernels have left the GPUs, since the caller will release their buffers. The
/// watchdog bounds that wait.
[[noreturn]] LOCKSTEP_COLD inline void throw_abort(Abort& abort) {
  std::call_once(abort.roll_called, [&] {
    if (abort.broadcast_abort) abort.roll = abort.broadcast_abort();
  });
  for (const Poller poller; !abort.has_ended.load(); poller.pause()) {
    if (has_hung())
      fail<DeviceError>(*hang_report().load(), abort.roll.empty() ? "" : "; ", abort.roll);
  }
  if (!drops_errors()) note_reported(abort);
  if (!abort.roll.empty()) {
    // An abort that a broken link caused has the roll call's answer in its reason already.
    if (abort.reason.find(abort.roll) != std::string::npos) fail<DeviceError>(abort.reason);
    fail<DeviceError>(abort.reason, "; ", abort.roll);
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

/// For a kernel that is queued now: whether `throw_if_aborted` would throw by the time it runs.
inline AbortCheck abort_check(const Gpu& gpu, AbortNumber since = latest_abort()) {
  return {gpu.mailbox(), std::min(since, gpu.last_reported_abort.load())};
}

}  // namespace lockstep::detail::cuda
