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

/// The processes that train together. All make the same calls in the same order, from one thread at
/// a time. A call that misses its deadline throws `DeviceError`, and so does every later one.
class ProcessGroupImpl {
 public:
  virtual ~ProcessGroupImpl() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Every process's message, in rank order. Messages may differ in length and hold any bytes.
  virtual std::vector<std::string> exchange(const std::string& message, Seconds timeout) = 0;
  /// A communicator among all processes' CPU devices. Each process passes it the
  /// buffers of its own; a broadcast's root is always the first process's first device.
  virtual std::unique_ptr<Communicator> connect(std::span<const Device> devices,
                                                Seconds timeout) = 0;

  /// Makes the group and a communicator among its GPUs fail together. That is never destroyed.
  virtual void attach(Communicator& /*gpus*/) {}
  /// Breaks the group after an abort, and tells the others. `report` is the cause, if that lies in
  /// this process. Returns the end of an error message: who is at fault, and what to do.
  virtual std::string broadcast_abort(const std::string& /*report*/) { return {}; }

  /// Numbers the wrappers that the processes make together, from 1.
  std::int64_t count_wrapper() { return ++wrappers_; }

 private:
  std::int64_t wrappers_ = 0;
};

/// Runs `work`, and puts what it was for in front of a `DeviceError`.
template <class Work>
decltype(auto) naming_operation(std::string_view operation, const Work& work) {
  try {
    return work();
  } catch (const DeviceError& error) {
    fail<DeviceError>("in ", operation, ": ", error.what());
  }
}

}  // namespace detail

/// A handle on the processes that train together, as `mpi::Group` gives. By default, this one
/// alone.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  explicit ProcessGroup(std::shared_ptr<detail::ProcessGroupImpl> impl) : impl_(std::move(impl)) {}

  int rank() const { return impl_ != nullptr ? impl_->rank() : 0; }
  int size() const { return impl_ != nullptr ? impl_->size() : 1; }

  /// Null for a process that is alone.
  friend std::shared_ptr<detail::ProcessGroupImpl> impl_of(const ProcessGroup& group) {
    return group.size() > 1 ? group.impl_ : nullptr;
  }

 private:
  std::shared_ptr<detail::ProcessGroupImpl> impl_;
};

}  // namespace lockstep
