#pragma once

#include <charconv>
#include <initializer_list>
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

// `Error` is a virtual base because a failure inside a replica is thrown as both a `ReplicaError`
// and an error of its original kind.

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

/// A reference to any value that can be written to a stream. Erasing the value's type means that
/// the library's hundreds of messages instantiate few templates, which keeps users' files quick to
/// compile.
class Printable {
 public:
  Printable(const char* text)
      : value_(text), print_([](std::ostream& out, const void* value) {
          out << static_cast<const char*>(value);
        }) {}
  template <class T>
  Printable(const T& object)
      : value_(&object),
        print_([](std::ostream& out, const void* value) { out << *static_cast<const T*>(value); }) {
  }

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

/// Prints the parts one after another. The text does not depend on the locale, because keys and
/// file paths are built with this function too.
__attribute__((noinline)) inline std::string joined(std::initializer_list<Printable> parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::boolalpha;
  for (const Printable& part : parts) part.print(text);
  return text.str();
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  return joined({parts...});
}

/// Returns the shortest text that reads back as exactly `value`.
inline std::string all_digits(double value) {
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof digits, value).ptr};
}

template <class Kind>
[[noreturn]] LOCKSTEP_COLD void throw_joined(std::initializer_list<Printable> parts) {
  throw Kind(joined(parts));
}

/// Throws `Kind` with the parts joined as its message. By convention, a message reads "operation:
/// what was seen; the cure".
template <class Kind = Error, class... Parts>
[[noreturn]] inline __attribute__((always_inline)) void fail(const Parts&... parts) {
  throw_joined<Kind>({parts...});
}

}  // namespace detail
}  // namespace lockstep
