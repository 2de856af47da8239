#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/core/fork.hpp"
#include "lockstep/data/batch_job.hpp"
#include "lockstep/data/options.hpp"

namespace lockstep::detail {

/// Makes batches 0, 1, 2, ... on worker threads, and returns them in that order. The batches that
/// are being made or waiting to be taken number at most `workers * prefetch`. Without workers,
/// `next` makes each batch on the calling thread.
///
/// One thread, the consumer, calls `next` and the destructor. A single mutex guards the list of
/// jobs, and a worker releases it while it makes a batch. No wait for a batch outlasts the timeout.
class Prefetcher {
 public:
  Prefetcher(MakeBatch make, std::int64_t batches, const data::LoaderOptions& options)
      : shared_(std::make_shared<Shared>()), timeout_(options.timeout) {
    shared_->make = std::move(make);
    shared_->batches = batches;
    shared_->most_ahead = std::int64_t{options.workers} * options.prefetch;
    start(std::min<std::int64_t>(options.workers, batches));
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { stop(); }

  /// Waits for the next batch and returns it, or rethrows what making it threw. Taking the batch
  /// frees a place in the list, which lets a worker start another.
  std::shared_ptr<void> next() {
    Shared& shared = *shared_;
    if (threads_->empty()) {
      ++taken_;
      BatchJob job(shared.started++);
      std::shared_ptr<void> result = shared.make(job);
      has_drawn_ = job.has_drawn;
      return result;
    }
    if (is_forked_child()) {
      fail("Loader: this process was forked during an epoch, and the workers stayed in its ",
           "parent; start a new loop over the loader");
    }
    std::unique_lock lock(shared.mutex);
    const auto is_ready = [&] { return !shared.jobs.empty() && shared.jobs.front().done; };
    is_stuck_ = !shared.progress.wait_until(lock, deadline_after(timeout_), is_ready);
    if (is_stuck_) fail_at_deadline();
    ++taken_;
    std::shared_ptr<void> result = std::move(shared.jobs.front().result);
    const std::exception_ptr error = shared.jobs.front().error;
    has_drawn_ = shared.jobs.front().has_drawn;
    shared.jobs.pop_front();
    shared.room.notify_one();
    if (error) std::rethrow_exception(error);
    return result;
  }

  /// Returns how many batches `next` has returned or thrown the errors of. After a timeout, it
  /// waits for the same batch again.
  std::int64_t taken() const { return taken_; }
  /// Whether the latest batch from `next` drew random numbers.
  bool has_drawn() const { return has_drawn_; }

 private:
  /// The state that the consumer and the workers have in common. Each worker holds a `shared_ptr`
  /// to it, because a worker that is stuck is detached and outlives the prefetcher.
  struct Shared {
    /// A worker's loop: waits for room, claims the next batch number and makes that batch. The
    /// reference to the job stays valid without the lock, because a deque's elements do not move
    /// when its ends change, and the consumer removes only jobs that are done.
    void work() {
      std::unique_lock lock(mutex);
      while (true) {
        room.wait(lock, [&] { return started == batches || std::ssize(jobs) < most_ahead; });
        if (started == batches) return;
        BatchJob& job = jobs.emplace_back(started++);
        lock.unlock();
        std::shared_ptr<void> result;
        std::exception_ptr error;
        try {
          result = make(job);
        } catch (...) {
          error = std::current_exception();
        }
        lock.lock();
        job.result = std::move(result);
        job.error = std::move(error);
        job.done = true;
        progress.notify_one();
      }
    }

    MakeBatch make;
    /// The number of batches to make. `stop` lowers it to `started`, which ends the workers.
    std::int64_t batches = 0;
    std::int64_t most_ahead = 0;
    /// Guards `batches`, `started`, `jobs` and the jobs' results while there are workers.
    std::mutex mutex;
    /// Wakes a worker when `jobs` has room, and all workers when they must stop.
    std::condition_variable room;
    /// Wakes the consumer when a job is done.
    std::condition_variable progress;
    std::int64_t started = 0;
    /// The jobs that have been started and not yet returned by `next`, in order.
    std::deque<BatchJob> jobs;
  };

  bool is_forked_child() const { return fork_generation() != generation_; }

  /// Throws the error for a timeout. The caller holds the mutex.
  [[noreturn]] void fail_at_deadline() const {
    const std::int64_t sample = shared_->jobs.empty() ? -1 : shared_->jobs.front().sample.load();
    fail("Loader: no batch came within ", timeout_.count(), " s",
         sample >= 0 ? concat(", and its worker is at sample ", sample) : "",
         "; see what the data set waits for there, or raise .timeout");
  }

  /// Starts the workers. If a thread cannot be created, the ones that run are stopped here, since
  /// no destructor follows a constructor that throws.
  void start(std::int64_t workers) {
    try {
      for (std::int64_t i = 0; i < workers; ++i) {
        threads_->emplace_back([shared = shared_] { shared->work(); });
      }
    } catch (...) {
      stop();
      throw;
    }
  }

  /// Cancels the jobs, and waits for the workers to finish the samples that they are reading. If
  /// any is still busy at the timeout, all are detached instead of joined, so that a data set that
  /// hangs cannot hang the loop's thread.
  void stop() {
    if (is_forked_child()) {
      // A forked child has none of the workers, and one of them may have held the mutex at the
      // fork. The thread objects are leaked, because they can be neither joined nor destroyed.
      static_cast<void>(threads_.release());  // NOLINT(bugprone-unused-return-value)
      return;
    }
    Shared& shared = *shared_;
    std::unique_lock lock(shared.mutex);
    shared.batches = shared.started;
    for (BatchJob& job : shared.jobs) job.cancelled = true;
    shared.room.notify_all();
    // A worker that has just missed its deadline is not waited for a second time.
    const Seconds patience = is_stuck_ ? Seconds(0) : timeout_;
    const bool idle = shared.progress.wait_until(lock, deadline_after(patience), [&] {
      return std::ranges::all_of(shared.jobs, &BatchJob::done);
    });
    lock.unlock();
    for (std::thread& thread : *threads_) idle ? thread.join() : thread.detach();
  }

  std::shared_ptr<Shared> shared_;
  Seconds timeout_;
  std::int64_t taken_ = 0;
  bool is_stuck_ = false;  ///< The latest wait for a batch timed out.
  bool has_drawn_ = false;
  int generation_ = fork_generation();
  /// Held by pointer so that a forked child can leak it.
  std::unique_ptr<std::vector<std::thread>> threads_ = std::make_unique<std::vector<std::thread>>();
};

}  // namespace lockstep::detail
