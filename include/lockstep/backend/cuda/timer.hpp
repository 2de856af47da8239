#pragma once

#include <cuda_runtime.h>

#include <chrono>
#include <cstddef>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/wait.hpp"

namespace lockstep::detail::cuda {

/// Each timestamp is a CUDA event with timing enabled, which the GPU dates when the stream reaches
/// it.
class EventTimer final : public Timer {
 public:
  explicit EventTimer(Gpu& gpu) : gpu_(gpu) {}
  EventTimer(const EventTimer&) = delete;
  EventTimer& operator=(const EventTimer&) = delete;
  ~EventTimer() override {
    if (is_forked_child() || is_exiting() || has_hung()) {
      for (OwnedEvent& event : events_) event.abandon();
      return;
    }
    const DeviceGuard guard(gpu_.context);
    events_.clear();
  }

  std::size_t stamp(Moment moment) override {
    const DeviceGuard guard(gpu_.context);
    // The collective will wait for the compute stream too, and that wait must not count as its
    // time.
    if (moment == Moment::before_collective) gpu_.communication.wait(gpu_.compute.record());
    events_.push_back(
        (moment == Moment::after_work ? gpu_.compute : gpu_.communication).record_timed());
    return events_.size() - 1;
  }

  Clock::time_point read(std::size_t number) override {
    if (is_exiting()) {
      fail<DeviceError>(gpu_.device(), " cannot be asked for its times while the program exits; ",
                        "end the trace before main returns");
    }
    const DeviceGuard guard(gpu_.context);
    if (reference_ == nullptr) calibrate();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events_[number].get(), reference_),
          "cudaEventElapsedTime");
    return reference_time_ -
           std::chrono::duration_cast<Clock::duration>(Seconds(milliseconds / 1e3));
  }

 private:
  /// Relates the GPU's clock to the host's, and so to the other GPUs' clocks. An event on an idle
  /// stream completes between two readings of the host's clock, and the closest of several such
  /// pairs is kept. This runs at the first `read`, so that the traced steps never wait for it.
  void calibrate() {
    constexpr int tries = 8;
    drain(gpu_.bit());
    Clock::duration closest = Clock::duration::max();
    for (int i = 0; i < tries; ++i) {
      const Clock::time_point before = Clock::now();
      const std::size_t number = stamp(Moment::after_work);
      wait_for(gpu_.compute.record());
      const Clock::duration gap = Clock::now() - before;
      if (gap >= closest) continue;
      closest = gap;
      reference_ = events_[number].get();
      reference_time_ = before + gap / 2;
    }
  }

  Gpu& gpu_;
  std::vector<OwnedEvent> events_;
  cudaEvent_t reference_ = nullptr;
  Clock::time_point reference_time_{};
};

}  // namespace lockstep::detail::cuda
