#pragma once

#include <cmath>
#include <initializer_list>

#include "lockstep/autograd/record.hpp"
#include "lockstep/core/warning.hpp"

// Checks of arguments that many operations have in common.
namespace lockstep::detail {

/// A tensor argument, with the name that error messages give it.
struct Argument {
  const char* name;
  const Var& value;
};

inline constexpr const char* captured_cure =
    "make a tensor member a Buffer that LOCKSTEP_MODULE lists, so that every replica has it, list "
    "a frozen network there too, and pass other tensors as arguments, with whole(t)";

[[noreturn]] LOCKSTEP_COLD inline void fail_devices(const char* operation, const Argument& a,
                                                    const Argument& b) {
  fail<DeviceError>(public_name(operation), ": ", a.name, " is on ", a.value.device(), " but ",
                    b.name, " is on ", b.value.device(), "; ",
                    context().replica == nullptr ? "move one with to(device)" : captured_cure);
}

LOCKSTEP_COLD inline void warn_of_captured(const char* operation, const Argument& a,
                                           const Argument& b) {
  warn_once(concat(operation, ": ", a.value.sharding().is_captured ? a.name : b.name,
                   " was made outside the wrapper and stays on one device, so this call fails on ",
                   "any other; ", captured_cure));
}

/// Throws unless all arguments that are defined are on one device. It warns if they would not be in
/// another replica.
inline void check_same_device(const char* operation, std::initializer_list<Argument> arguments) {
  const Argument* first = nullptr;
  for (const Argument& argument : arguments) {
    if (!argument.value.defined()) continue;
    if (first == nullptr) first = &argument;
    if (argument.value.device() != first->value.device()) fail_devices(operation, *first, argument);
    if (argument.value->sharding.is_captured != first->value->sharding.is_captured &&
        tracks_sharding()) {
      warn_of_captured(operation, *first, argument);
    }
  }
}

/// Throws if `number` is outside the range of an integer `dtype`. Converting such a number would
/// wrap around, or give different values on different back ends.
inline void check_fits(const char* operation, Scalar number, DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::int64) return;
  const auto value = number.as<double>();
  // The upper bound is inclusive because the greatest int64_t rounds to 2^63 as a double.
  if (dtype == DType::uint8 ? value > -1 && value < 256 : std::fabs(value) <= 0x1p63) return;
  fail(public_name(operation), ": a tensor of ", dtype, " cannot hold ", value,
       "; give a number in that type's range, or convert with cast<float>(x)");
}

}  // namespace lockstep::detail
