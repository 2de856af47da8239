#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "lockstep/backend/registry.hpp"
#include "lockstep/core/fork.hpp"
#include "lockstep/replica/polling_condition.hpp"

namespace lockstep::detail {

/// Whether each of `threads` can have a core. Only then is it worth polling before a sleep.
inline bool cores_suffice(int threads) {
  static const int cores = backend_of(Device()).device_count();
  return threads <= cores;
}

/// One long-lived thread for each replica, started on first use. A pool is never destroyed and its
/// threads are detached, so that a program can end at any point without waiting for them.
class WorkerPool {
 public:
  explicit WorkerPool(int size) {
    for (int rank = 0; rank < size; ++rank) workers_.emplace_back(cores_suffice(size));
  }

  bool is_lost_to_fork() const { return generation_ != fork_generation(); }

  /// Takes the pool for one parallel apply, until `release`. Returns false if another still has it
  /// at the deadline.
  bool reserve(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    if (!released_.wait(lock, deadline, [&] { return !reserved_; })) return false;
    // Starting threads can fail, so all are started before any is given work.
    for (; started_ < workers_.size(); ++started_) {
      std::thread(&Worker::serve, &workers_[started_]).detach();
    }
    reserved_ = true;
    return true;
  }

  void release() {
    const std::lock_guard lock(mutex_);
    reserved_ = false;
    released_.notify();
  }

  /// Hands a job to one thread of a reserved pool. The job must not throw.
  void post(int rank, std::function<void()> job) {
    Worker& worker = workers_[static_cast<std::size_t>(rank)];
    const std::lock_guard lock(worker.mutex);
    worker.job = std::move(job);
    worker.posted.notify();
  }

 private:
  struct Worker {
    explicit Worker(bool polls) : posted(polls) {}

    [[noreturn]] void serve() {
      for (;;) {
        std::unique_lock lock(mutex);
        if (!posted.wait(lock, deadline_after(default_timeout), [&] { return job != nullptr; })) {
          continue;
        }
        const std::function<void()> next = std::exchange(job, nullptr);
        lock.unlock();
        next();
      }
    }

    std::mutex mutex;
    PollingCondition posted;
    std::function<void()> job;
  };

  std::deque<Worker> workers_;
  std::size_t started_ = 0;
  int generation_ = fork_generation();
  std::mutex mutex_;
  PollingCondition released_{false};
  bool reserved_ = false;
};

}  // namespace lockstep::detail
