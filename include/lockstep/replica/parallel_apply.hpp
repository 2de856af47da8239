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
#include <utility>
#include <vector>

#include "lockstep/core/modes.hpp"
#include "lockstep/replica/context.hpp"
#include "lockstep/replica/device_mesh.hpp"
#include "lockstep/replica/error.hpp"

namespace lockstep::detail {

/// Why replicas meet. All must come for the same.
struct CollectiveFingerprint {
  const char* operation = "";
  const View* buffer = nullptr;  ///< What is exchanged, if that must agree in type and shape.

  bool matches(const CollectiveFingerprint& other) const {
    if (std::string_view(operation) != other.operation) return false;
    if (buffer == nullptr || other.buffer == nullptr) return buffer == other.buffer;
    return buffer->dtype == other.buffer->dtype && buffer->shape == other.buffer->shape;
  }
  std::string str() const {
    if (buffer == nullptr) return operation;
    return concat(operation, " of ", buffer->dtype, " ", buffer->shape);
  }
};

/// What the last to arrive does for all. It gets each rank's offer, null for those that sit out.
using Conclusion = std::function<void(std::span<void* const> offers)>;

/// One piece of work on each replica of a region, and the meetings between them. The first failure
/// releases everyone. The threads share ownership, since the caller may give up on a stalled one.
class ParallelApply : public std::enable_shared_from_this<ParallelApply> {
 public:
  using Work = std::function<void(Replica&)>;

  ParallelApply(const ActiveRanks& active, Phase phase)
      : active_(active),
        seats_(active.mesh->size()),
        offers_(active.mesh->size()),
        changed_(cores_suffice(static_cast<int>(active.ranks.size()))),
        ended_(cores_suffice(static_cast<int>(active.ranks.size()) + 1)) {
    const std::uint64_t sequence_nr = next_sequence_nr();
    for (const int rank : active.ranks) {
      // A region each, so that the threads' nodes do not fight over one reference count.
      seats_[rank].replica = Replica{.call = this,
                                     .active = std::make_shared<const ActiveRanks>(active),
                                     .sequence_nr = sequence_nr,
                                     .local_rank = rank,
                                     .device = active.mesh->device(rank),
                                     .phase = phase};
    }
  }

  const ActiveRanks& active() const { return active_; }
  /// For use before `run`, and after it unless `has_stragglers`.
  Replica& replica(int rank) { return seats_[rank].replica; }

  /// Whether replicas that missed the deadline are still at work after a further `patience`.
  bool has_stragglers(Seconds patience = Seconds(0)) {
    std::unique_lock lock(mutex_);
    return !ended_.wait(lock, deadline_after(patience), [&] { return running_ == 0; });
  }

  /// Returns when every replica has, or throws `ReplicaError`. `work` must own what it uses.
  void run(Work work) {
    active_.mesh->throw_if_aborted(active_.last_abort);
    work_ = std::move(work);
    if (active_.mesh->size() == 1) {
      running_ = 1;
      serve(0);
    } else {
      dispatch();
    }
    std::unique_lock lock(mutex_);
    await_end(lock);
    if (running_ == 0) work_ = nullptr;
    // Taken out, so that the thread that handles the error is the one that frees it.
    std::exception_ptr cause = std::exchange(failure_, nullptr);
    const int culprit = culprit_;
    const bool has_stalled = has_stalled_;
    lock.unlock();
    // Another thread may have been told of an abort, while the replicas went on.
    if (cause == nullptr) return active_.mesh->throw_if_aborted(active_.last_abort);
    if (has_stalled) blame_collective(cause);
    fail_replica(culprit, active_.mesh->device(culprit), cause);
  }

  /// Waits until all have come. The last runs `conclude`, and the others stay until it has ended,
  /// whatever their deadline, so offers can live on their stacks. Its waits have their own.
  void rendezvous(int rank, const CollectiveFingerprint& fingerprint, void* offer,
                  const Conclusion& conclude) {
    std::unique_lock lock(mutex_);
    Seat& seat = seats_[rank];
    seat.fingerprint = &fingerprint;
    offers_[rank] = offer;
    const std::uint64_t number = meetings_held_;
    check_agreement(rank);
    if (!has_failed_ && absentee() < 0) hold_meeting(lock, rank, conclude);
    const auto is_over = [&] {
      return concluder_ < 0 && (has_failed_ || meetings_held_ != number);
    };
    while (!is_over() && !changed_.wait(lock, deadline_after(active_.timeout), is_over)) {
      if (concluder_ < 0) record_stall();
    }
    if (meetings_held_ != number) return;
    seat.fingerprint = nullptr;
    throw Released{};
  }

 private:
  /// Unwinds a replica after another's failure. No std::exception, so that handlers let it pass.
  struct LOCKSTEP_VISIBLE Released{};

  struct Seat {
    Replica replica{};
    const CollectiveFingerprint* fingerprint = nullptr;  ///< Set while it waits.
    bool has_returned = false;
  };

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
      const Scoped place(context(), Context{.replica = &seats_[rank].replica});
      const Scoped inherited(modes(), modes_);
      Replica& replica = seats_[rank].replica;
      std::optional<Span> span;
      if (replica.phase == Phase::forward) span.emplace("forward", replica.device, rank);
      work_(replica);
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (error != nullptr) record_failure(rank, std::exchange(error, nullptr));
    seats_[rank].has_returned = true;
    check_agreement(rank);
    if (--running_ > 0) return;
    if (workers_ != nullptr) workers_->release();
    ended_.notify();
  }

  /// The deadline moves with each meeting, since a long call that makes progress is no hang. The
  /// caller also leaves when the GPUs hang, since a replica may then be held in CUDA for good.
  void await_end(std::unique_lock<std::mutex>& lock) {
    const auto all_ended = [&] { return running_ == 0; };
    const bool can_hang = active_.mesh->device(0).is_cuda();
    const Seconds moment = std::min(active_.timeout, Seconds(0.1));
    Clock::time_point deadline = deadline_after(active_.timeout);
    while (!ended_.wait(lock, can_hang ? deadline_after(moment) : deadline, all_ended)) {
      if (can_hang && has_hung()) {
        record_failure(concluder_ >= 0 ? concluder_ : std::max(absentee(), 0),
                       std::make_exception_ptr(DeviceError(*hang_report().load())));
        return;
      }
      if (concluder_ >= 0) deadline = std::max(deadline, deadline_after(moment));
      if (!has_failed_) deadline = std::max(deadline, deadline_);
      if (Clock::now() < deadline) continue;
      record_stall();
      // Those who only waited need a moment to unwind.
      ended_.wait(lock, deadline_after(moment), all_ended);
      return;
    }
  }

  /// A replica that does not answer may be held in a CUDA call behind a stuck collective. That was
  /// issued before the replica fell silent, so it is overdue too, and its error says more.
  void blame_collective(std::exception_ptr& cause) const {
    try {
      backend_of(active_.mesh->device(0)).enforce_deadlines();
      active_.mesh->throw_if_aborted(active_.last_abort);
    } catch (const DeviceError&) {
      cause = std::current_exception();
    }
  }

  /// The lock is released meanwhile, since the conclusion may be held inside a vendor's call.
  void hold_meeting(std::unique_lock<std::mutex>& lock, int rank, const Conclusion& conclude) {
    std::exception_ptr error;
    concluder_ = rank;
    lock.unlock();
    try {
      conclude(offers_);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    concluder_ = -1;
    if (error != nullptr) {
      record_failure(rank, std::move(error));
      return changed_.notify();
    }
    for (Seat& seat : seats_) seat.fingerprint = nullptr;
    ++meetings_held_;
    deadline_ = deadline_after(active_.timeout);
    changed_.notify();
  }

  /// The first rank that is neither waiting nor done, or -1.
  int absentee() const {
    for (const int rank : active_.ranks) {
      if (seats_[rank].fingerprint == nullptr && !seats_[rank].has_returned) return rank;
    }
    return -1;
  }

  std::string doing(int rank) const {
    const CollectiveFingerprint* fingerprint = seats_[rank].fingerprint;
    return concat("replica ", rank, " on ", active_.mesh->device(rank),
                  fingerprint != nullptr ? " reached " + fingerprint->str() : " returned");
  }

  void check_agreement(int rank) {
    const CollectiveFingerprint* mine = seats_[rank].fingerprint;
    for (const int other : active_.ranks) {
      const CollectiveFingerprint* theirs = seats_[other].fingerprint;
      const bool has_arrived = theirs != nullptr || seats_[other].has_returned;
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
      if (seats_[rank].fingerprint != nullptr) waiting = ", while " + doing(rank);
    }
    record_error(absentee(),
                 concat("timed out: no answer within the deadline of ", active_.timeout.count(),
                        " s", waiting, "; if the work is only slow, raise .timeout"));
  }

  void record_error(int rank, const std::string& message) {
    record_failure(rank, std::make_exception_ptr(Error(message)));
  }

  void record_failure(int rank, std::exception_ptr error) {
    if (has_failed_) return;
    has_failed_ = true;
    culprit_ = rank;
    failure_ = std::move(error);
    changed_.notify();
  }

  const ActiveRanks active_;
  const Modes modes_ = modes();
  Work work_;
  WorkerPool* workers_ = nullptr;

  std::mutex mutex_;
  std::vector<Seat> seats_;
  std::vector<void*> offers_;
  Signal changed_;
  Signal ended_;
  int running_ = 0;
  std::uint64_t meetings_held_ = 0;
  Clock::time_point deadline_{};
  int concluder_ = -1;  ///< The rank that is running a conclusion, if one is.
  bool has_failed_ = false;
  bool has_stalled_ = false;
  int culprit_ = 0;
  std::exception_ptr failure_;
};

inline void refuse_inside_replica(const char* operation, const char* cure) {
  if (context().replica != nullptr) fail(operation, ": called inside a replica; ", cure);
}

/// Every rank of a team.
inline ActiveRanks all_ranks(DeviceMesh& mesh, Seconds timeout) {
  ActiveRanks active{.mesh = &mesh, .timeout = timeout};
  for (int rank = 0; rank < mesh.size(); ++rank) active.ranks.push_back(rank);
  return active;
}

}  // namespace lockstep::detail
