#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/streams.hpp"
#include "lockstep/core/deadline.hpp"

namespace lockstep::detail::cuda {

/// A collective that is not known to have ended. It has two events for each of this process's
/// ranks, from which the watchdog can tell a rank that never arrived from one that is stuck inside.
struct Collective {
  const char* name = "";
  Seconds timeout{};
  Clock::time_point issued = Clock::now();
  /// Recorded on the compute streams. Each completes when the work ahead of the collective is done,
  /// so that its kernel can start.
  std::vector<EventPtr> arrivals{};
  /// Recorded on the communication streams, behind the kernels. It is empty until NCCL has queued
  /// them.
  std::vector<EventPtr> ends{};

  bool is_queued() const { return !ends.empty(); }
  /// Returns whether this fraction of the timeout has passed since the collective was issued.
  bool has_used(double fraction, Clock::time_point now) const {
    return now - issued >= fraction * timeout;
  }
};

using CollectivePtr = std::shared_ptr<const Collective>;

/// One communicator's collectives in the order in which they were issued, which is also the order
/// in which they end. The watchdog reads the list and must never block, so the lock is never held
/// across a call to CUDA or NCCL.
class InFlight {
 public:
  /// Appends a collective. Each is added twice, before and after NCCL queues it, and the second
  /// entry replaces the first.
  void add(CollectivePtr collective) {
    const std::lock_guard lock(mutex_);
    if (!collectives_.empty() && !collectives_.back()->is_queued()) collectives_.pop_back();
    collectives_.push_back(std::move(collective));
  }

  /// Forgets a collective that has ended, and all that came before it.
  void retire(const CollectivePtr& ended) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find(collectives_.begin(), collectives_.end(), ended);
    if (found != collectives_.end()) collectives_.erase(collectives_.begin(), found + 1);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    collectives_.clear();
  }

  /// Returns when the oldest collective was issued, or the latest possible time if there is none.
  Clock::time_point first_issued() {
    const std::lock_guard lock(mutex_);
    return collectives_.empty() ? Clock::time_point::max() : collectives_.front()->issued;
  }

  std::size_t size() {
    const std::lock_guard lock(mutex_);
    return collectives_.size();
  }

  std::vector<CollectivePtr> all() {
    const std::lock_guard lock(mutex_);
    return {collectives_.begin(), collectives_.end()};
  }

 private:
  std::mutex mutex_;
  std::deque<CollectivePtr> collectives_;
};

}  // namespace lockstep::detail::cuda
