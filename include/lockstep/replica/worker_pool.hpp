#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/backend/registry.hpp"
#include "lockstep/core/fork.hpp"
#include "lockstep/replica/polling_condition.hpp"

namespace lockstep::detail {

/// Whether each of `threads` can have a core. Only then is it worth polling before a sleep.
inline bool cores_suffice(int threads) {
  static const int cores = backend_of(Device()).device_count();
  return threads <= cores;
}

/// The process's worker threads, which all device lists share. There are as many as have ever been
/// in use at once. They are detached and never destroyed, so that a program can end at any point
/// without waiting for them.
class WorkerThreads {
 public:
  struct Worker {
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
    PollingCondition posted{false};
    std::function<void()> job;
    bool is_taken = false;  ///< Guarded by the mutex of `WorkerThreads`.
  };

  /// A forked child gets a new instance, since it has none of the parent's threads. Finding it
  /// takes no lock, which another thread could have held at the fork.
  LOCKSTEP_VISIBLE static WorkerThreads& instance() {
    static constinit std::atomic<WorkerThreads*> latest{nullptr};
    WorkerThreads* known = latest.load();
    if (known != nullptr && !known->is_lost_to_fork()) return *known;
    auto fresh = std::make_unique<WorkerThreads>();
    return latest.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

  bool is_lost_to_fork() const { return generation_ != fork_generation(); }

  /// Takes an idle worker for each entry of `team`. An entry keeps the worker that it had if that
  /// is idle, since its core's cache may still hold the replica's data. Starting a thread can fail,
  /// and then none is taken.
  void take(std::vector<Worker*>& team) {
    const std::lock_guard lock(mutex_);
    for (; idle_ < team.size(); ++idle_) {
      all_.reserve(all_.size() + 1);
      auto worker = std::make_unique<Worker>();
      std::thread(&Worker::serve, worker.get()).detach();
      all_.push_back(std::move(worker));
    }
    idle_ -= team.size();
    for (Worker*& worker : team) {
      if (worker != nullptr && std::exchange(worker->is_taken, true)) worker = nullptr;
    }
    auto next = all_.begin();
    for (Worker*& worker : team) {
      if (worker != nullptr) continue;
      while (std::exchange((*next)->is_taken, true)) ++next;
      worker = next->get();
    }
  }

  void give_back(const std::vector<Worker*>& team) {
    const std::lock_guard lock(mutex_);
    for (Worker* worker : team) worker->is_taken = false;
    idle_ += team.size();
  }

 private:
  int generation_ = fork_generation();
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> all_;
  std::size_t idle_ = 0;
};

/// Gives each replica of a device list a thread, for one parallel apply at a time.
class WorkerPool {
 public:
  explicit WorkerPool(int size)
      : team_(static_cast<std::size_t>(size)), polls_(cores_suffice(size)) {}

  bool is_lost_to_fork() const { return threads_->is_lost_to_fork(); }

  /// Takes the pool for one parallel apply, until `release`. Returns false if another still has it
  /// at the deadline.
  bool reserve(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    if (!released_.wait(lock, deadline, [&] { return !reserved_; })) return false;
    threads_->take(team_);
    reserved_ = true;
    return true;
  }

  void release() {
    const std::lock_guard lock(mutex_);
    threads_->give_back(team_);
    reserved_ = false;
    released_.notify();
  }

  /// Hands a job to one thread of a reserved pool. The job must not throw.
  void post(int rank, std::function<void()> job) {
    WorkerThreads::Worker& worker = *team_[static_cast<std::size_t>(rank)];
    const std::lock_guard lock(worker.mutex);
    worker.job = std::move(job);
    worker.posted.set_polls(polls_);
    worker.posted.notify();
  }

 private:
  WorkerThreads* threads_ = &WorkerThreads::instance();
  std::vector<WorkerThreads::Worker*> team_;
  bool polls_;
  std::mutex mutex_;
  PollingCondition released_{false};
  bool reserved_ = false;
};

}  // namespace lockstep::detail
