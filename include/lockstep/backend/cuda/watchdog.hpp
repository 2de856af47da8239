#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/backend/cuda/hang_policy.hpp"
#include "lockstep/backend/cuda/heartbeat.hpp"
#include "lockstep/backend/cuda/probe.hpp"

// One thread enforces the deadlines of collectives and of CUDA calls, since the thread that issued
// the work may be held inside the driver. The watchdog's thread makes no CUDA call itself. It wakes
// for a round every 50 ms, reads the clock, and leaves event queries (probe.hpp) and aborts to
// threads that it can abandon.
//
// A collective that fails or misses its deadline is aborted, with every communicator that shares a
// GPU with it. That releases the GPUs, and callers get the error from the `AbortLog`. Two things
// count as a hang (hang_policy.hpp): an abort that does not return within the grace period, and a
// CUDA call that outlasts every deadline (heartbeat.hpp).
namespace lockstep::detail::cuda {

class Watchdog {
 public:
  /// The first call starts the thread. The watchdog is never destroyed.
  LOCKSTEP_VISIBLE static Watchdog& instance() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  /// Enforces the deadlines of these ranks, and keeps them alive, until they are closed.
  void watch(std::shared_ptr<NcclComms> ranks) {
    const std::lock_guard lock(mutex_);
    watched_.push_back(std::move(ranks));
  }

  /// Has the watchdog's thread abort the ranks. Returns when they are closed, which may be before
  /// their kernels have ended.
  void abort(const std::shared_ptr<NcclComms>& ranks, const std::string& error) {
    {
      const std::lock_guard lock(mutex_);
      requests_.push_back({ranks, failure_of(*ranks, error)});
    }
    await_round();
  }

  /// Wakes the thread and waits for one whole round. On return, every collective that was overdue
  /// at the call has been found, and its communicators are closed.
  void await_round() {
    std::unique_lock lock(mutex_);
    const std::uint64_t round = rounds_begun_ + 1;
    is_awaited_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return rounds_ended_ >= round || has_stopped_; });
  }

  /// Stops the thread at the exit of the process, before the CUDA runtime shuts down. A program
  /// whose last collectives failed must not end as if all were well. So this waits for them, with
  /// their deadlines, and exits with a failure after a hang or an abort that no caller has seen.
  void finish() {
    std::unique_lock lock(mutex_);
    if (std::exchange(is_finishing_, true)) return;
    finish_time_ = Clock::now();
    is_awaited_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return has_stopped_; });
    lock.unlock();
    if (has_hung()) exit_with_failure();
    thread_.join();
    if (const Abort* abort = AbortLog::instance().first_unreported()) {
      std::fprintf(stderr, "lockstep: %s, and the program ended without seeing that error\n",
                   abort->reason.c_str());
      exit_with_failure();
    }
  }

 private:
  static constexpr std::chrono::milliseconds period{50};
  /// The fractions of a collective's timeout at which its GPUs are probed ahead of the deadline. A
  /// probe retires the collectives that have ended, so that a GPU which does not answer at the
  /// deadline cannot make them seem stuck. They are few, as each unanswered probe holds a thread.
  static constexpr std::array early_probes{0.5, 0.6, 0.7, 0.8, 0.9};

  /// Why a communicator has to be aborted.
  struct Failure {
    std::string reason;
    /// Whether the cause lies in this process, so that the other processes should be told it.
    bool is_local;
  };
  struct Request {
    std::shared_ptr<NcclComms> ranks;
    Failure failure;
  };
  struct RunningAbort {
    Abort* abort;
    Clock::time_point deadline;
  };

  static Failure failure_of(const NcclComms& ranks, const std::string& error) {
    return {concat("the communicator of ", list_gpus(ranks.members()), " failed: ", error), true};
  }

  void run() {
    while (do_round()) {
    }
    {
      const std::lock_guard lock(mutex_);
      has_stopped_ = true;
      changed_.notify_all();
    }
    if (!has_hung() || !policy_.exits) return;
    // Callers can see the hang by this point, and get the grace period to save what they can.
    std::this_thread::sleep_for(policy_.grace);
    exit_with_failure();
  }

  /// Serves the requests to abort, and checks every deadline. Returns whether the thread should go
  /// on.
  bool do_round() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, period, [&] { return is_awaited_; });
    is_awaited_ = false;
    ++rounds_begun_;
    std::erase_if(watched_,
                  [](const std::shared_ptr<NcclComms>& ranks) { return ranks->is_closed(); });
    const std::vector<std::shared_ptr<NcclComms>> watched = watched_;
    const std::vector<Request> requests = std::exchange(requests_, {});
    const bool is_finishing = is_finishing_;
    lock.unlock();

    const Clock::time_point now = Clock::now();
    for (const auto& [ranks, failure] : requests) {
      if (!ranks->is_closed()) start_abort(ranks, failure, watched, false);
    }
    bool is_busy = false;
    for (const std::shared_ptr<NcclComms>& ranks : watched) {
      if (!ranks->is_closed()) inspect(ranks, watched, now, is_finishing);
      if (!is_finishing || ranks->is_closed()) continue;
      is_busy = is_busy || ranks->in_flight().first_issued() < finish_time_;
    }
    check_aborts();
    if (!has_hung()) check_heartbeats(now - last_round_);
    last_round_ = now;

    lock.lock();
    ++rounds_ended_;
    changed_.notify_all();
    return !has_hung() && (!is_finishing || is_busy || !aborts_.empty());
  }

  /// Aborts the ranks if NCCL reports an error or a collective is overdue. Their GPUs are probed
  /// only as a deadline nears, or at exit, so a healthy run costs no event query.
  void inspect(const std::shared_ptr<NcclComms>& ranks,
               const std::vector<std::shared_ptr<NcclComms>>& all, Clock::time_point now,
               bool is_finishing) {
    const std::vector<CollectivePtr> in_flight = ranks->in_flight().all();
    if (in_flight.empty()) return;
    try {
      ranks->throw_background_error();
    } catch (const Error& error) {
      return start_abort(ranks, failure_of(*ranks, error.what()), all, false);
    }
    const auto needs_probe = [&](const CollectivePtr& collective) {
      const auto has_just_used = [&](double fraction) {
        return collective->has_used(fraction, now) && !collective->has_used(fraction, last_round_);
      };
      return collective->has_used(1, now) || std::ranges::any_of(early_probes, has_just_used);
    };
    if (!is_finishing && std::none_of(in_flight.begin(), in_flight.end(), needs_probe)) return;
    const Probe probe(*ranks);
    const CollectivePtr overdue = probe.overdue(now);
    if (overdue == nullptr && !(is_finishing && probe.found_failure())) return;
    const std::string missing_ranks = probe.missing_ranks();
    const std::string reason = concat(
        probe.stuck()->name, " among ", list_gpus(ranks->members()),
        ranks->spans_processes() ? " and the GPUs of other processes" : "", " did not end",
        overdue != nullptr ? concat(" within ", overdue->timeout.count(), " s") : "", ": ",
        !missing_ranks.empty()     ? missing_ranks
        : ranks->spans_processes() ? "every rank of this process arrived"
                                   : "every rank arrived, so check the links between the GPUs");
    start_abort(ranks, {reason, !missing_ranks.empty()}, all, true);
  }

  /// Returns `first` and every open communicator that shares a GPU with it, directly or through
  /// others. NCCL can deadlock unless these are aborted together.
  static std::vector<std::shared_ptr<NcclComms>> sharing_gpus_with(
      const std::shared_ptr<NcclComms>& first, const std::vector<std::shared_ptr<NcclComms>>& all) {
    std::vector<std::shared_ptr<NcclComms>> found{first};
    for (std::size_t next = 0; next < found.size(); ++next) {
      for (const std::shared_ptr<NcclComms>& other : all) {
        const bool is_new = std::find(found.begin(), found.end(), other) == found.end();
        const bool shares_gpu = (other->members() & found[next]->members()) != 0;
        if (is_new && shares_gpu && !other->is_closed()) found.push_back(other);
      }
    }
    return found;
  }

  /// Logs an abort, closes `failed` and the communicators that share its GPUs, and leaves NCCL's
  /// abort to another thread. `is_probed` says that `failed` has just been probed.
  void start_abort(const std::shared_ptr<NcclComms>& failed, const Failure& failure,
                   const std::vector<std::shared_ptr<NcclComms>>& all, bool is_probed) {
    const std::vector<std::shared_ptr<NcclComms>> aborted = sharing_gpus_with(failed, all);
    GpuSet members = 0;
    Clock::time_point first_issued = Clock::time_point::max();
    std::function<std::string()> broadcast_abort;
    for (const std::shared_ptr<NcclComms>& ranks : aborted) {
      // A probe retires the collectives that have ended, so that the abort does not void the work
      // that depends only on them.
      if (ranks != failed || !is_probed) static_cast<void>(Probe(*ranks));
      members |= ranks->members();
      first_issued = std::min(first_issued, ranks->in_flight().first_issued());
      if (const auto& ask = ranks->membership().broadcast_abort) {
        broadcast_abort = [ask, report = failure.is_local ? failure.reason : ""] {
          return ask(report);
        };
      }
    }
    Abort& abort = AbortLog::instance().add(failure.reason, members,
                                            std::min(first_issued, Clock::now()), broadcast_abort);
    for (const std::shared_ptr<NcclComms>& ranks : aborted) {
      ranks->close(&abort);
      ranks->in_flight().clear();
    }
    // The number is published after the closing, so that work which remembers it cannot have used
    // the aborted communicators.
    abort_counter().store(abort.number);
    aborts_.push_back({&abort, deadline_after(policy_.grace)});
    run_detached([aborted, &abort] {
      abort_together(aborted);
      abort.has_ended.store(true);
    });
  }

  /// Declares a hang if the oldest running abort has outlasted the grace period.
  void check_aborts() {
    std::erase_if(aborts_, [](const RunningAbort& each) { return each.abort->has_ended.load(); });
    if (aborts_.empty() || Clock::now() < aborts_.front().deadline) return;
    declare_hang(concat(aborts_.front().abort->reason, "; NCCL's abort did not return within ",
                        policy_.grace.count(), " s"));
  }

  /// Declares a hang if a thread has been inside one CUDA call for longer than any deadline allows.
  void check_heartbeats(Seconds elapsed) {
    // Time for which the whole process was suspended, as in a debugger, does not count.
    const Seconds stuck_for = heartbeats_.longest_stall(std::min(elapsed, Seconds(1)));
    const Seconds limit = Seconds(longest_timeout().load()) + policy_.grace;
    if (stuck_for <= limit) return;
    declare_hang(concat("a thread has been inside a CUDA call for ", limit.count(),
                        " s, perhaps behind a kernel that never ends"));
  }

  const HangPolicy policy_ = hang_policy();

  /// Guards the fields down to `finish_time_`. It is never held across a call to CUDA or NCCL.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<NcclComms>> watched_;
  std::vector<Request> requests_;
  std::uint64_t rounds_begun_ = 0;
  std::uint64_t rounds_ended_ = 0;
  bool is_awaited_ = false;
  bool is_finishing_ = false;
  bool has_stopped_ = false;
  Clock::time_point finish_time_{};

  // Only the watchdog's thread uses these, so they need no lock.
  std::vector<RunningAbort> aborts_;
  HeartbeatMonitor heartbeats_;
  Clock::time_point last_round_ = Clock::now();

  std::thread thread_{[this] { run(); }};
};

}  // namespace lockstep::detail::cuda
