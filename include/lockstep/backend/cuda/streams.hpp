#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/context.hpp"
#include "lockstep/backend/cuda/owned.hpp"

namespace lockstep::detail::cuda {

class Stream;

/// A CUDA event that has been recorded once, at some point in a stream's work. Destroying it makes
/// no CUDA call: the handle goes back to the stream for reuse, so the stream must outlive it.
class Event {
 public:
  Event(Stream& stream, OwnedEvent event) : stream_(stream), event_(std::move(event)) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  Stream& stream() const { return stream_; }
  cudaEvent_t event() const { return event_.get(); }
  /// Returns whether the work ahead of the event has ended. It does not wait.
  bool query() const;

 private:
  Stream& stream_;
  OwnedEvent event_;
};

using EventPtr = std::shared_ptr<const Event>;

/// A non-blocking CUDA stream, which does not synchronize with the legacy default stream. Any
/// thread may use it, whatever its current device.
class Stream {
 public:
  /// Kernels of a stream with a lower `priority` number are scheduled first.
  Stream(int device, CUcontext context, int priority) : device_(device), context_(context) {
    const DeviceGuard guard(context_);
    check(cudaStreamCreateWithPriority(stream_.put(), cudaStreamNonBlocking, priority),
          "cudaStreamCreateWithPriority");
  }

  cudaStream_t get() const { return stream_.get(); }
  int device() const { return device_; }
  CUcontext context() const { return context_; }

  /// Records an event behind the work that is queued so far.
  EventPtr record() { return record_on(get()); }

  /// Records an event on another stream of the same device, such as one of the user's.
  EventPtr record_on(cudaStream_t stream) {
    const DeviceGuard guard(context_);
    EventPtr result = std::make_shared<const Event>(*this, take_event());
    check(cudaEventRecord(result->event(), stream), "cudaEventRecord");
    return result;
  }

  /// Records an event that the GPU dates, for `cudaEventElapsedTime`. The device must be current.
  OwnedEvent record_timed() const {
    OwnedEvent event;
    check(cudaEventCreateWithFlags(event.put(), cudaEventDefault), "cudaEventCreateWithFlags");
    check(cudaEventRecord(event.get(), get()), "cudaEventRecord");
    return event;
  }

  /// Makes this stream's later work wait for an event, which may be another device's. The host does
  /// not wait.
  void wait(const EventPtr& earlier) const {
    const DeviceGuard guard(context_);
    check(cudaStreamWaitEvent(get(), earlier->event(), 0), "cudaStreamWaitEvent");
  }

  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
    const DeviceGuard guard(context_);
    check(cudaMemcpyAsync(to, from, bytes, kind, get()), "cudaMemcpyAsync");
  }

  void zero(void* to, std::size_t bytes) const {
    const DeviceGuard guard(context_);
    check(cudaMemsetAsync(to, 0, bytes, get()), "cudaMemsetAsync");
  }

 private:
  friend class Event;

  /// Returns a spare handle, or creates one. The lock is not held across the CUDA call, because the
  /// watchdog takes it when it destroys an `Event`, and must never block.
  OwnedEvent take_event() {
    OwnedEvent event;
    if (const std::lock_guard lock(spare_mutex_); !spare_events_.empty()) {
      event = std::move(spare_events_.back());
      spare_events_.pop_back();
      return event;
    }
    check(cudaEventCreateWithFlags(event.put(), cudaEventDisableTiming),
          "cudaEventCreateWithFlags");
    return event;
  }

  int device_;
  CUcontext context_;
  OwnedStream stream_;
  std::mutex spare_mutex_;
  std::vector<OwnedEvent> spare_events_;
};

// `cudaStreamWaitEvent` refers to the record that the event had at the time of that call. So the
// handle can be recorded again at once, even if a stream is still waiting for it.
inline Event::~Event() {
  if (is_forked_child()) {
    event_.abandon();
    return;
  }
  const std::lock_guard lock(stream_.spare_mutex_);
  stream_.spare_events_.push_back(std::move(event_));
}

inline bool Event::query() const {
  const DeviceGuard guard(stream_.context());
  const cudaError_t status = cudaEventQuery(event());
  if (status == cudaErrorNotReady) {
    forget(status);
    return false;
  }
  check(status, "cudaEventQuery");
  return true;
}

}  // namespace lockstep::detail::cuda
