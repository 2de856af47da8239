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

/// Of the parameters whose names start with `prefix`. A tied one counts once.
ParameterCount count_parameters(const Inventory& inventory, const std::string& prefix);

std::string summary(const Inventory& inventory);

/// What a module's own `operator<<` takes. That is a friend, so that it is found in any namespace,
/// and cannot name the class; `Self` is a type that only this class declares.
template <class Self>
struct Printed {
  template <class M>
    requires std::same_as<typename M::LockstepSelf, Self>
  Printed(const M& module) : text(summary(inventory_of(module))) {}

  std::string text;
};

}  // namespace detail

/// A module's tree, a line for each child, with its settings and parameter counts. `<<` prints the
/// same. A module shows settings by having a `std::string extra_repr() const`.
template <Module M>
std::string summary(const M& module) {
  return detail::summary(detail::inventory_of(module));
}

/// The elements of all parameters. A tied one counts once.
template <Module M>
std::int64_t parameter_count(const M& module) {
  return detail::count_parameters(detail::inventory_of(module), "").all;
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/summary-inl.hpp"
#endif
