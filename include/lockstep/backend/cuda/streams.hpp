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

/// A point in a stream's work. Dropping one makes no vendor call: its event is kept for the next.
class Event {
 public:
  Event(Stream& stream, OwnedEvent event) : stream_(stream), event_(std::move(event)) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  Stream& stream() const { return stream_; }
  cudaEvent_t event() const { return event_.get(); }
  bool query() const;

 private:
  Stream& stream_;
  OwnedEvent event_;
};

using EventPtr = std::shared_ptr<const Event>;

/// Any thread may use it, whatever its current device. It is not ordered against the legacy default
/// stream.
class Stream {
 public:
  /// A lower `priority` runs first.
  Stream(int device, CUcontext context, int priority) : device_(device), context_(context) {
    const DeviceGuard guard(context_);
    check(cudaStreamCreateWithPriority(stream_.put(), cudaStreamNonBlocking, priority),
          "cudaStreamCreateWithPriority");
  }

  cudaStream_t get() const { return stream_.get(); }
  int device() const { return device_; }
  CUcontext context() const { return context_; }

  /// The end of the work queued so far.
  EventPtr record() { return record_on(get()); }

  /// Likewise for any stream of this device.
  EventPtr record_on(cudaStream_t stream) {
    const DeviceGuard guard(context_);
    EventPtr result = std::make_shared<const Event>(*this, take_event());
    check(cudaEventRecord(result->event(), stream), "cudaEventRecord");
    return result;
  }

  /// Holds later work back until `earlier`, which may be of another device. The host goes on.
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

  /// The lock is not held across a CUDA call, since the watchdog takes it when it drops a mark.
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

// A stream that follows an event keeps the record that it saw, so the event is free at once.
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
