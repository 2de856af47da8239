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

/// Makes batches 0, 1, 2, ... on worker threads, a bounded number ahead, and hands them out in that
/// order. Without workers, `next` makes each itself.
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

  /// Rethrows what making this batch threw.
  std::shared_ptr<void> next() {
    Shared& shared = *shared_;
    if (threads_->empty()) {
      BatchJob job(shared.started++);
      return shared.make(job);
    }
    if (is_forked_child()) {
      fail("Loader: this process was forked during an epoch, and the workers stayed in its ",
           "parent; start a new loop over the loader");
    }
    std::unique_lock lock(shared.mutex);
    const auto is_ready = [&] { return !shared.jobs.empty() && shared.jobs.front().done; };
    if (!shared.progress.wait_until(lock, deadline_after(timeout_), is_ready)) fail_at_deadline();
    std::shared_ptr<void> result = std::move(shared.jobs.front().result);
    const std::exception_ptr error = shared.jobs.front().error;
    shared.jobs.pop_front();
    shared.room.notify_one();
    if (error) std::rethrow_exception(error);
    return result;
  }

 private:
  /// Workers own it too, since one that is stuck outlives the prefetcher.
  struct Shared {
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
    std::int64_t batches = 0;
    std::int64_t most_ahead = 0;
    std::mutex mutex;
    std::condition_variable room;      ///< Workers wait here.
    std::condition_variable progress;  ///< The consumer waits here.
    std::int64_t started = 0;
    std::deque<BatchJob> jobs;  ///< Started and not yet handed out, in order.
  };

  bool is_forked_child() const { return fork_generation() != generation_; }

  [[noreturn]] void fail_at_deadline() {
    const std::int64_t sample = shared_->jobs.empty() ? -1 : shared_->jobs.front().sample.load();
    const Seconds waited = std::exchange(timeout_, Seconds(0));  // So `stop` does not wait again.
    fail("Loader: no batch came within ", waited.count(), " s",
         sample >= 0 ? concat(", and its worker is at sample ", sample) : "",
         "; see what the data set waits for there, or raise .timeout");
  }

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

  void stop() {
    if (is_forked_child()) {
      // The threads are not here to be joined, and may have held the mutex.
      static_cast<void>(threads_.release());  // NOLINT(bugprone-unused-return-value)
      return;
    }
    Shared& shared = *shared_;
    std::unique_lock lock(shared.mutex);
    shared.batches = shared.started;
    for (BatchJob& job : shared.jobs) job.cancelled = true;
    shared.room.notify_all();
    const bool idle = shared.progress.wait_until(lock, deadline_after(timeout_), [&] {
      return std::ranges::all_of(shared.jobs, &BatchJob::done);
    });
    lock.unlock();
    for (std::thread& thread : *threads_) idle ? thread.join() : thread.detach();
  }

  std::shared_ptr<Shared> shared_;
  Seconds timeout_;
  int generation_ = fork_generation();
  std::unique_ptr<std::vector<std::thread>> threads_ = std::make_unique<std::vector<std::thread>>();
};

}  // namespace lockstep::detail
