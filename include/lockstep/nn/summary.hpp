#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "lockstep/nn/inventory.hpp"

namespace lockstep {
namespace detail {

struct ParameterCount {
  std::int64_t all = 0;
  std::int64_t frozen = 0;
};

/// Counts the elements of the parameters whose names start with `prefix`. A tied one counts once.
ParameterCount count_parameters(const Inventory& inventory, const std::string& prefix);

std::string summary(const Inventory& inventory);

/// The argument of a module's `operator<<`. The macro defines that operator as a friend, so that it
/// is found from any namespace, but the macro does not know the class's name. It therefore declares
/// a nested type, `Self`, and only a module with that nested type converts to `Printed<Self>`.
template <class Self>
struct Printed {
  template <class M>
    requires std::same_as<typename M::LockstepSelf, Self>
  Printed(const M& module) : text(summary(inventory_of(module))) {}

  std::string text;
};

}  // namespace detail

/// Describes a module and its children, one on each line, with their settings and parameter counts.
/// `<<` prints the same text. To show settings, a module defines `std::string extra_repr() const`.
template <Module M>
std::string summary(const M& module) {
  return detail::summary(detail::inventory_of(module));
}

/// Counts the elements of all parameters. A tied parameter counts once.
template <Module M>
std::int64_t parameter_count(const M& module) {
  return detail::count_parameters(detail::inventory_of(module), "").all;
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/summary-inl.hpp"
#endif
