#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/backend/backend.hpp"

namespace lockstep {
namespace detail {

class ProcessGroupImpl;

/// Does for another process what that has asked for at a rendezvous.
class RequestServer {
 public:
  virtual ~RequestServer() = default;

  /// All processes call this together, with the same requests. It returns false on all if one of
  /// them can no longer serve those.
  virtual bool serve(ProcessGroupImpl& group, std::span<const std::vector<std::int64_t>> requests,
                     Seconds timeout) = 0;
  /// All processes have reached the same point, so none will ask for what was destroyed before it.
  virtual void on_agreement() = 0;
};

/// Carries host messages between the processes that train together. Every process must make the
/// same calls in the same order, from one thread at a time. A call that misses its deadline throws
/// `DeviceError`, and so does every later call.
class ProcessGroupImpl {
 public:
  virtual ~ProcessGroupImpl() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Returns the deadline for a wait that has none of its own.
  virtual Seconds timeout() const { return default_timeout; }
  /// Sends `message` to all, and returns every process's message in rank order. Messages may differ
  /// in length and hold any bytes.
  virtual std::vector<std::string> exchange(const std::string& message, Seconds timeout) = 0;
  /// Returns a communicator among the CPU devices of all processes. Each process passes that
  /// communicator its own buffers. A broadcast's root is always the first process's first device.
  virtual std::unique_ptr<Communicator> connect(std::span<const Device> devices,
                                                Seconds timeout) = 0;

  /// Ties a communicator among the GPUs of the processes to the group, so that a failure of either
  /// breaks both. The group keeps a pointer, so the communicator must never be destroyed.
  virtual void attach(Communicator& /*gpus*/) {}
  /// Breaks the group after an abort, and tells the other processes. `report` is the cause if that
  /// lies in this process, and empty otherwise. Returns the end of an error message, which says
  /// which process is to blame and what to do.
  virtual std::string broadcast_abort(const std::string& /*report*/) { return {}; }

  /// Returns the number, from 1, of a new `DataParallel` wrapper. The processes make their wrappers
  /// together, so the numbers agree.
  std::int64_t count_wrapper() { return ++wrappers_; }

  std::unique_ptr<RequestServer> server;  ///< Null until a wrapper has buckets.

 private:
  std::int64_t wrappers_ = 0;
};

/// Runs `work`. If that throws a `DeviceError`, rethrows it with the operation's name in front.
template <class Work>
decltype(auto) naming_operation(std::string_view operation, const Work& work) {
  try {
    return work();
  } catch (const DeviceError& error) {
    fail<DeviceError>("in ", operation, ": ", error.what());
  }
}

}  // namespace detail

/// A handle on the processes that train together, such as `mpi::Group` converts to. The default is
/// this process alone.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  explicit ProcessGroup(std::shared_ptr<detail::ProcessGroupImpl> impl) : impl_(std::move(impl)) {}

  /// Returns this process's place in the group, from 0.
  int rank() const { return impl_ != nullptr ? impl_->rank() : 0; }
  /// Returns the number of processes.
  int size() const { return impl_ != nullptr ? impl_->size() : 1; }

  // Returns null for a process that is alone.
  friend std::shared_ptr<detail::ProcessGroupImpl> impl_of(const ProcessGroup& group) {
    return group.size() > 1 ? group.impl_ : nullptr;
  }

 private:
  std::shared_ptr<detail::ProcessGroupImpl> impl_;
};

}  // namespace lockstep
