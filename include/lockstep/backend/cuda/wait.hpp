#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/core/deadline.hpp"

// The host never blocks inside the driver, where no deadline could reach it. It polls, and keeps an
// eye on the collectives that the awaited work may be stuck behind.
namespace lockstep::detail::cuda {

/// Paces a polling loop: a short wait ends without delay, and a long one leaves the core to others.
class Poller {
 public:
  Seconds waited() const { return Clock::now() - start_; }
  bool is_long() const { return waited() > std::chrono::milliseconds(2); }

  void pause() const {
    if (is_long()) {
      std::this_thread::sleep_for(std::min(waited() / 200, Seconds(1e-3)));
    } else {
      std::this_thread::yield();
    }
  }

 private:
  Clock::time_point start_ = Clock::now();
};

struct PendingCollective {
  const char* name = "";
  Seconds timeout{};
  std::vector<Mark> ends{};

  bool has_ended() const {
    return std::all_of(ends.begin(), ends.end(), [](const Mark& end) { return end->is_reached(); });
  }
};

/// A communicator, as a wait sees it.
class Abortable {
 public:
  virtual ~Abortable() = default;

  virtual GpuSet members() const = 0;
  /// Aborts if the vendor has reported an error in the background.
  virtual void poll_for_errors() = 0;
  /// Ends the queued collectives on all members, without their results. The first reason stands.
  virtual void abort(const std::string& reason) = 0;
  /// Throws `DeviceError` with the reason, once it has been aborted.
  virtual void throw_if_aborted() const = 0;
};

struct Watch {
  std::shared_ptr<Abortable> communicator;
  std::shared_ptr<const PendingCollective> collective;
};

/// The latest collectives of every communicator in working order.
class Watchlist {
 public:
  LOCKSTEP_VISIBLE static Watchlist& instance() {
    static auto* const list = new Watchlist;
    return *list;
  }

  /// A communicator's collectives end in order, so a new one covers the more patient ones before.
  void add(const Watch& watch) {
    const std::lock_guard lock(mutex_);
    std::erase_if(watches_, [&](const Watch& earlier) {
      return earlier.communicator == watch.communicator &&
             earlier.collective->timeout >= watch.collective->timeout;
    });
    watches_.push_back(watch);
  }

  void remove(const Abortable& communicator) {
    const std::lock_guard lock(mutex_);
    std::erase_if(watches_,
                  [&](const Watch& watch) { return watch.communicator.get() == &communicator; });
  }

  std::vector<Watch> involving(GpuSet gpus) {
    std::vector<Watch> found;
    const std::lock_guard lock(mutex_);
    for (const Watch& watch : watches_) {
      if ((watch.communicator->members() & gpus) != 0) found.push_back(watch);
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::vector<Watch> watches_;
};

inline void supervise(const Watch& watch, Seconds waited) {
  const PendingCollective& collective = *watch.collective;
  watch.communicator->poll_for_errors();
  if (waited > collective.timeout && !collective.has_ended()) {
    watch.communicator->abort(concat(collective.name, " among ",
                                     list_gpus(watch.communicator->members()),
                                     " did not end within ", collective.timeout.count(),
                                     " s, so the communicator was aborted; check that every GPU "
                                     "still answers, or raise the timeout"));
  }
  watch.communicator->throw_if_aborted();
}

/// Throws `DeviceError` if a collective of one of the `sources` fails or runs out of time first.
inline void wait_for(const Mark& mark, GpuSet sources) {
  const std::vector<Watch> watches = Watchlist::instance().involving(sources);
  Seconds limit = default_timeout;
  for (const Watch& watch : watches) limit = std::max(limit, watch.collective->timeout);
  for (const Poller poller; !mark->is_reached(); poller.pause()) {
    if (!poller.is_long()) continue;
    const Seconds waited = poller.waited();
    for (const Watch& watch : watches) supervise(watch, waited);
    if (waited > limit) {
      fail<DeviceError>("cuda:", mark->stream().device(), " did not finish its work within ",
                        limit.count(), " s; check with nvidia-smi that it still answers");
    }
  }
  // The work may have ended only because another thread's wait gave up.
  for (const Watch& watch : watches) watch.communicator->throw_if_aborted();
}

inline void wait_for(const Mark& mark) {
  wait_for(mark, started_gpu(mark->stream().device()).load()->sources());
}

/// Goes before a vendor call that would wait for these GPUs without a deadline.
inline void drain(GpuSet gpus) {
  for_each_gpu(gpus, [](Gpu& gpu) {
    for (Stream* stream : {&gpu.compute, &gpu.communication, &gpu.uploads}) {
      wait_for(stream->mark());
    }
  });
}

}  // namespace lockstep::detail::cuda
