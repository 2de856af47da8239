#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// The base of everything that the library throws.
class LOCKSTEP_VISIBLE Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}
};

// Error is a virtual base because a failure inside a replica is both a ReplicaError and an error
// of its own kind.

/// A device is missing or has failed, or an operation's arguments are on different devices.
class LOCKSTEP_VISIBLE DeviceError : public virtual Error {
 public:
  explicit DeviceError(const std::string& message) : Error(message) {}
};

/// Shapes or dimensions do not fit an operation.
class LOCKSTEP_VISIBLE ShapeError : public virtual Error {
 public:
  explicit ShapeError(const std::string& message) : Error(message) {}
};

/// An allocation failed even after the device's cache was released.
class LOCKSTEP_VISIBLE OutOfMemory : public virtual Error {
 public:
  explicit OutOfMemory(const std::string& message) : Error(message) {}
};

/// A weights file or checkpoint cannot be read, written or matched to a module.
class LOCKSTEP_VISIBLE CheckpointError : public virtual Error {
 public:
  explicit CheckpointError(const std::string& message) : Error(message) {}
};

namespace detail {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class Kind, class... Parts>
[[noreturn]] LOCKSTEP_COLD void throw_concatenated(Parts... parts) {
  throw Kind(concat(parts...));
}

/// Throws `Kind` with the parts joined. By convention: "operation: what was seen; the cure".
template <class Kind = Error, class... Parts>
[[noreturn]] inline __attribute__((always_inline)) void fail(const Parts&... parts) {
  // Literals decay here, so that messages of different lengths share one instantiation.
  throw_concatenated<Kind>(parts...);
}

}  // namespace detail
}  // namespace lockstep
