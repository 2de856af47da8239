#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/core/modes.hpp"
#include "lockstep/replica/context.hpp"
#include "lockstep/replica/device_mesh.hpp"
#include "lockstep/replica/error.hpp"
#include "lockstep/replica/fingerprint.hpp"

namespace lockstep::detail {

/// What the replicas bring to a rendezvous, by local rank. An inactive rank's entry is null.
template <class Offer>
class Offers {
 public:
  explicit Offers(std::span<void* const> offers) : offers_(offers) {}
  Offer* operator[](int rank) const { return static_cast<Offer*>(offers_[rank]); }

 private:
  std::span<void* const> offers_;
};

/// Runs one function on every active replica at once, and lets the replicas wait for each other.
///
/// - The caller blocks in `run`, and each replica runs on its thread of the mesh's worker pool. A
///   mesh of one device uses the caller's thread, unless it has a timeout to keep.
/// - At a rendezvous, the last replica to arrive acts for all. That is how collectives are issued:
///   by one thread, for all devices, in one order.
/// - The first exception, mismatch or missed deadline releases all that wait, and `run` throws it.
/// - The threads share ownership of this object, since the caller may give up on one that stalls.
/// - `mutex_` guards the members that follow it. It is never held while other code runs.
class ParallelApply : public std::enable_shared_from_this<ParallelApply> {
 public:
  using Work = std::function<void(Replica&)>;

  ParallelApply(const ActiveRanks& active, Phase phase)
      : active_(active),
        participants_(active.mesh->size()),
        offers_(active.mesh->size()),
        changed_(cores_suffice(static_cast<int>(active.ranks.size()))),
        ended_(cores_suffice(static_cast<int>(active.ranks.size()) + 1)) {
    const std::uint64_t sequence_nr = next_sequence_nr();
    for (const int rank : active.ranks) {
      // Each replica gets a copy, so that the threads' nodes do not contend for one reference
      // count.
      participants_[rank].replica = Replica{.apply = this,
                                            .active = std::make_shared<const ActiveRanks>(active),
                                            .sequence_nr = sequence_nr,
                                            .local_rank = rank,
                                            .device = active.mesh->device(rank),
                                            .phase = phase};
    }
  }

  const std::thread::id caller = std::this_thread::get_id();  ///< The thread that made this.
  /// Owns graph nodes that other processes may need. Only a rendezvous's action may use it.
  std::shared_ptr<void> kept_nodes;

  const ActiveRanks& active() const { return active_; }
  /// The caller may use a replica before `run`, and after it unless `has_stragglers`.
  Replica& replica(int rank) { return participants_[rank].replica; }

  /// Whether replicas that missed the deadline are still at work after a further `patience`.
  bool has_stragglers(Seconds patience = Seconds(0)) {
    std::unique_lock lock(mutex_);
    return !ended_.wait(lock, deadline_after(patience), [&] { return running_ == 0; });
  }

  /// Returns when every replica has finished, or throws `ReplicaError`. `work` must own what it
  /// uses, because a replica that misses the deadline goes on running it.
  void run(Work work) {
    active_.mesh->throw_if_aborted(active_.last_abort);
    work_ = std::move(work);
    // A caller can give up only on work that another thread does. A lone replica pays for that
    // thread only if the user has set a timeout. In a group, the other processes keep the deadline.
    const bool keeps_deadline = active_.mesh->is_alone() && active_.timeout != default_timeout;
    if (active_.mesh->size() == 1 && !keeps_deadline) {
      running_ = 1;
      serve(0);
    } else {
      dispatch();
    }
    std::unique_lock lock(mutex_);
    await_end(lock);
    if (running_ == 0) {
      work_ = nullptr;
      kept_nodes = nullptr;
    }
    // The error is moved out, so that the thread that handles it is the one that frees it.
    std::exception_ptr cause = std::exchange(failure_, nullptr);
    const int failed_rank = failed_rank_;
    const bool has_stalled = has_stalled_;
    lock.unlock();
    // The replicas may have missed an abort that another thread was told of.
    if (cause == nullptr) return active_.mesh->throw_if_aborted(active_.last_abort);
    if (has_stalled) prefer_collective_error(cause);
    fail_replica(failed_rank, active_.mesh->device(failed_rank), cause);
  }

  /// Waits until all active replicas have come with the same fingerprint. The last to arrive calls
  /// `action(Offers<Offer>)`. The others stay until that has ended, even past their deadline, so an
  /// offer may live on its replica's stack. Any wait inside `action` has a deadline of its own.
  template <class Offer, class Action>
  void rendezvous(int rank, const CollectiveFingerprint& fingerprint, Offer& offer,
                  const Action& action) {
    arrive(rank, fingerprint, &offer,
           [&](std::span<void* const> offers) { action(Offers<Offer>(offers)); });
  }

 private:
  using UntypedAction = std::function<void(std::span<void* const> offers)>;

  /// Unwinds a replica after another has failed. It is no std::exception, so that a user's handlers
  /// let it pass.
  struct LOCKSTEP_VISIBLE Released{};

  struct Participant {
    Replica replica{};
    const CollectiveFingerprint* fingerprint = nullptr;  ///< Set while it waits at a rendezvous.
    bool has_returned = false;
  };

  void arrive(int rank, const CollectiveFingerprint& fingerprint, void* offer,
              const UntypedAction& action) {
    std::unique_lock lock(mutex_);
    Participant& participant = participants_[rank];
    participant.fingerprint = &fingerprint;
    offers_[rank] = offer;
    const std::uint64_t number = rendezvous_count_;
    check_agreement(rank);
    if (!has_failed_ && first_missing_rank() < 0) run_action(lock, rank, action);
    const auto is_over = [&] {
      return acting_rank_ < 0 && (has_failed_ || rendezvous_count_ != number);
    };
    while (!is_over() && !changed_.wait(lock, deadline_after(active_.timeout), is_over)) {
      if (acting_rank_ < 0) record_stall();
    }
    if (rendezvous_count_ != number) return;
    participant.fingerprint = nullptr;
    throw Released{};
  }

  void dispatch() {
    std::vector<std::function<void()>> jobs;
    jobs.reserve(active_.ranks.size());
    for (const int rank : active_.ranks) {
      jobs.emplace_back([self = shared_from_this(), rank] { self->serve(rank); });
    }
    workers_ = &active_.mesh->workers();
    if (!workers_->reserve(deadline_after(active_.timeout))) {
      fail<DeviceError>("DataParallel: the replicas on ", list_devices(active_.mesh->devices()),
                        " were still busy with an earlier call after ", active_.timeout.count(),
                        " s; let that call end, or raise .timeout");
    }
    running_ = static_cast<int>(jobs.size());
    for (std::size_t i = 0; i < jobs.size(); ++i)
      workers_->post(active_.ranks[i], std::move(jobs[i]));
  }

  void serve(int rank) {
    std::exception_ptr error;
    try {
      const Scoped place(context(), Context{.replica = &participants_[rank].replica});
      const Scoped inherited(modes(), modes_);
      Replica& replica = participants_[rank].replica;
      context().call = OutermostCall{replica.sequence_nr, stack_position()};
      std::optional<Span> span;
      if (replica.phase == Phase::forward) span.emplace("forward", replica.device, rank);
      work_(replica);
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (error != nullptr) record_failure(rank, std::exchange(error, nullptr));
    participants_[rank].has_returned = true;
    check_agreement(rank);
    if (--running_ > 0) return;
    if (workers_ != nullptr) workers_->release();
    ended_.notify();
  }

  /// Waits for the replicas to finish. Each rendezvous renews the deadline, since long work that
  /// makes progress is no hang. The wait also ends when the GPUs hang, because a replica may then
  /// be held inside CUDA for good.
  void await_end(std::unique_lock<std::mutex>& lock) {
    const auto all_ended = [&] { return running_ == 0; };
    const bool can_hang = active_.mesh->device(0).is_cuda();
    const Seconds moment = std::min(active_.timeout, Seconds(0.1));
    Clock::time_point deadline = deadline_after(active_.timeout);
    while (!ended_.wait(lock, can_hang ? deadline_after(moment) : deadline, all_ended)) {
      if (can_hang && has_hung()) {
        record_failure(acting_rank_ >= 0 ? acting_rank_ : std::max(first_missing_rank(), 0),
                       std::make_exception_ptr(DeviceError(*hang_report().load())));
        return;
      }
      if (acting_rank_ >= 0) deadline = std::max(deadline, deadline_after(moment));
      if (!has_failed_) deadline = std::max(deadline, deadline_);
      if (acting_rank_ >= 0 || Clock::now() < deadline) continue;
      record_stall();
      // Replicas that were only waiting at a rendezvous need a moment to unwind.
      ended_.wait(lock, deadline_after(moment), all_ended);
      return;
    }
  }

  /// A replica that does not answer may be held in a CUDA call behind a stuck collective. That
  /// collective was issued earlier, so it is overdue too, and its error replaces `cause` because it
  /// says more.
  void prefer_collective_error(std::exception_ptr& cause) const {
    try {
      backend_of(active_.mesh->device(0)).enforce_deadlines();
      active_.mesh->throw_if_aborted(active_.last_abort);
    } catch (const DeviceError&) {
      cause = std::current_exception();
    }
  }

  /// Runs a rendezvous's action without the lock, since it may block inside a vendor's call.
  void run_action(std::unique_lock<std::mutex>& lock, int rank, const UntypedAction& action) {
    std::exception_ptr error;
    acting_rank_ = rank;
    lock.unlock();
    try {
      action(offers_);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    acting_rank_ = -1;
    if (error != nullptr) {
      record_failure(rank, std::move(error));
      return changed_.notify();
    }
    for (Participant& participant : participants_) participant.fingerprint = nullptr;
    ++rendezvous_count_;
    deadline_ = deadline_after(active_.timeout);
    changed_.notify();
  }

  /// Returns the first rank that is neither at a rendezvous nor finished, or -1.
  int first_missing_rank() const {
    for (const int rank : active_.ranks) {
      if (participants_[rank].fingerprint == nullptr && !participants_[rank].has_returned)
        return rank;
    }
    return -1;
  }

  std::string doing(int rank) const {
    const CollectiveFingerprint* fingerprint = participants_[rank].fingerprint;
    return concat("replica ", rank, " on ", active_.mesh->device(rank),
                  fingerprint != nullptr ? " reached " + fingerprint->str() : " returned");
  }

  /// Records a failure if `rank` and another replica have stopped at different points. To have
  /// returned counts as such a point.
  void check_agreement(int rank) {
    const CollectiveFingerprint* mine = participants_[rank].fingerprint;
    for (const int other : active_.ranks) {
      const CollectiveFingerprint* theirs = participants_[other].fingerprint;
      const bool has_arrived = theirs != nullptr || participants_[other].has_returned;
      if (has_failed_ || !has_arrived || mine == theirs) continue;
      if (mine != nullptr && theirs != nullptr && mine->matches(*theirs)) continue;
      record_error(rank, concat("the replicas disagree: ", doing(std::min(rank, other)), ", but ",
                                doing(std::max(rank, other)), "; all must reach the same crossing ",
                                "operations in the same order, so branch only on values that are ",
                                "the same everywhere"));
    }
  }

  void record_stall() {
    if (has_failed_) return;
    has_stalled_ = true;
    std::string waiting;
    for (const int rank : active_.ranks) {
      if (participants_[rank].fingerprint != nullptr) waiting = ", while " + doing(rank);
    }
    record_error(first_missing_rank(),
                 concat("timed out: no answer within the deadline of ", active_.timeout.count(),
                        " s", waiting, "; if the work is only slow, raise .timeout"));
  }

  void record_error(int rank, const std::string& message) {
    record_failure(rank, std::make_exception_ptr(Error(message)));
  }

  void record_failure(int rank, std::exception_ptr error) {
    if (has_failed_) return;
    has_failed_ = true;
    failed_rank_ = rank;
    failure_ = std::move(error);
    changed_.notify();
  }

  const ActiveRanks active_;
  const Modes modes_ = modes();
  Work work_;
  WorkerPool* workers_ = nullptr;

  std::mutex mutex_;
  std::vector<Participant> participants_;
  std::vector<void*> offers_;
  PollingCondition changed_;
  PollingCondition ended_;
  int running_ = 0;
  std::uint64_t rendezvous_count_ = 0;
  Clock::time_point deadline_{};
  int acting_rank_ = -1;  ///< The rank that is running a rendezvous's action, or -1.
  bool has_failed_ = false;
  bool has_stalled_ = false;
  int failed_rank_ = 0;
  std::exception_ptr failure_;
};

inline ActiveRanks all_ranks(DeviceMesh& mesh, Seconds timeout) {
  ActiveRanks active{.mesh = &mesh, .timeout = timeout};
  for (int rank = 0; rank < mesh.size(); ++rank) active.ranks.push_back(rank);
  return active;
}

}  // namespace lockstep::detail
