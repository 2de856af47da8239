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

/// A collective that is not known to have ended. The marks are those of this process's ranks.
struct Collective {
  const char* name = "";
  Seconds timeout{};
  Clock::time_point issued = Clock::now();
  std::vector<EventPtr> arrivals{};  ///< The work ahead of it is done, so its kernel can start.
  std::vector<EventPtr> ends{};      ///< Empty while NCCL has yet to queue it.

  bool is_queued() const { return !ends.empty(); }
  /// Whether it has had this share of its time.
  bool has_had(double share, Clock::time_point now) const {
    return now - issued >= share * timeout;
  }
};

using CollectivePtr = std::shared_ptr<const Collective>;

/// One communicator's collectives, in the order of their issue, which is also that of their ends.
/// The watchdog reads it, so its lock is never held across a call to CUDA or NCCL.
class InFlight {
 public:
  /// Replaces the newest, if that is the same collective before NCCL had queued it.
  void add(CollectivePtr collective) {
    const std::lock_guard lock(mutex_);
    if (!collectives_.empty() && !collectives_.back()->is_queued()) collectives_.pop_back();
    collectives_.push_back(std::move(collective));
  }

  /// Forgets a collective that has ended, and those before it.
  void retire(const CollectivePtr& ended) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find(collectives_.begin(), collectives_.end(), ended);
    if (found != collectives_.end()) collectives_.erase(collectives_.begin(), found + 1);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    collectives_.clear();
  }

  /// When the oldest was issued; the end of time if there is none.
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
