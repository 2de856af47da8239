#pragma once

#include <exception>
#include <string>
#include <utility>

#include "lockstep/core/device.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

/// A replica threw, disagreed with the others or missed the deadline. What it threw is nested, for
/// `std::rethrow_if_nested`. If that was one of the library's errors, this is of that kind too.
class LOCKSTEP_VISIBLE ReplicaError : public virtual Error {
 public:
  ReplicaError(const std::string& message, int replica, Device device, std::exception_ptr cause)
      : Error(message), replica_(replica), device_(device), cause_(std::move(cause)) {}

  /// Returns the failed replica's place in its process's list of devices.
  int replica() const { return replica_; }
  /// Returns that replica's device.
  Device device() const { return device_; }
  /// Returns the exception that it threw.
  std::exception_ptr cause() const { return cause_; }

 private:
  int replica_;
  Device device_;
  std::exception_ptr cause_;
};

namespace detail {

/// A `ReplicaError` that is also an error of each of `Kinds`. It must be made in the handler of its
/// cause, which it nests.
template <class... Kinds>
class LOCKSTEP_VISIBLE FailedReplica : public ReplicaError,
                                       public Kinds...,
                                       public std::nested_exception {
 public:
  FailedReplica(const std::string& message, int rank, Device place)
      : Error(message),
        ReplicaError(message, rank, place, std::current_exception()),
        Kinds(message)... {}
};

inline std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

/// Throws a `ReplicaError` that a handler for the kind of `cause` also catches.
[[noreturn]] inline void fail_replica(int rank, Device device, const std::exception_ptr& cause) {
  const std::string message = concat("replica ", rank, " on ", device, ": ", message_of(cause));
  try {
    std::rethrow_exception(cause);
  } catch (const DeviceError&) {
    throw FailedReplica<DeviceError>(message, rank, device);
  } catch (const ShapeError&) {
    throw FailedReplica<ShapeError>(message, rank, device);
  } catch (const OutOfMemory&) {
    throw FailedReplica<OutOfMemory>(message, rank, device);
  } catch (const CheckpointError&) {
    throw FailedReplica<CheckpointError>(message, rank, device);
  } catch (...) {
    throw FailedReplica<>(message, rank, device);
  }
}

}  // namespace detail
}  // namespace lockstep
