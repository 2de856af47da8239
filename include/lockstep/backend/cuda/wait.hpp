#pragma once

#include "lockstep/backend/cuda/abort_log.hpp"
#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/hang_policy.hpp"
#include "lockstep/backend/poller.hpp"

// The host never waits for a GPU inside the driver, where no deadline could reach it. It polls an
// event instead. If the work is stuck behind a collective, the watchdog aborts that collective, and
// the wait throws.
namespace lockstep::detail::cuda {

/// Polls until the event completes, and calls `check()`, which may throw, between polls. Throws
/// `DeviceError` if that takes longer than the longest timeout of any collective, plus a grace
/// period. The watchdog would have aborted a collective by then, so a kernel must be stuck.
template <class Check>
void poll_until_complete(const EventPtr& event, const Check& check) {
  for (const Poller poller; !event->query(); poller.pause()) {
    check();
    const Seconds limit(longest_timeout().load());
    if (poller.waited() <= limit + hang_policy().grace) continue;
    fail<DeviceError>("cuda:", event->stream().device(), " did not finish its work within ",
                      limit.count(), " s; check with nvidia-smi that it still answers");
  }
}

/// Waits for an event. Throws `DeviceError` for an abort that reaches the event's GPU meanwhile, or
/// that did so earlier and has not been reported.
inline void wait_for(const EventPtr& event) {
  const Gpu& gpu = *started_gpu(event->stream().device()).load();
  const AbortNumber since = gpu.last_reported_abort.load();
  poll_until_complete(event, [&] { throw_if_aborted(gpu, since); });
  // The work may have ended only because of an abort.
  throw_if_aborted(gpu, since);
}

/// Waits, with a deadline, for all three streams of each of these GPUs. Call it before a CUDA call
/// that would wait for them without one, such as `cudaFree`.
inline void drain(GpuSet gpus) {
  for_each_gpu(gpus, [](Gpu& gpu) {
    for (Stream* stream : {&gpu.compute, &gpu.communication, &gpu.uploads}) {
      wait_for(stream->record());
    }
  });
}

}  // namespace lockstep::detail::cuda
