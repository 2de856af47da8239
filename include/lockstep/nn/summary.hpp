#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "lockstep/nn/inventory.hpp"

namespace lockstep {
namespace detail {

struct ParameterCount {
  std::int64_t all = 0;
  std::int64_t frozen = 0;
};

/// Of the parameters whose names start with `prefix`. A tied one counts once.
inline ParameterCount count_parameters(const Inventory& inventory, const std::string& prefix) {
  ParameterCount count;
  std::set<const Variable*> seen;
  for (const Inventory::TensorEntry& entry : inventory.tensors) {
    const Var& state = *entry.handle;
    if (state->role != Role::parameter || !entry.name.starts_with(prefix)) continue;
    if (!seen.insert(state.identity()).second) continue;
    count.all += state.numel();
    if (!state.requires_grad()) count.frozen += state.numel();
  }
  return count;
}

inline std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

inline std::string summary_line(const Inventory::ModuleEntry& entry, ParameterCount count) {
  std::string line = short_type_name(*entry.type);
  const std::string settings = entry.settings != nullptr ? entry.settings(entry.module) : "";
  if (!settings.empty()) line += concat("(", settings, ")");
  if (count.all == 0) return line;
  return concat(line, "  [", with_commas(count.all), count.all == 1 ? " parameter" : " parameters",
                count.frozen > 0 ? concat(", ", with_commas(count.frozen), " frozen") : "", "]");
}

LOCKSTEP_ENTRY std::string summary(const Inventory& inventory) {
  std::string text;
  std::vector<std::string> parents;  // The prefixes of the modules around the present one.
  for (const Inventory::ModuleEntry& entry : inventory.modules) {
    while (!parents.empty() && !entry.name.starts_with(parents.back())) parents.pop_back();
    if (!parents.empty()) {
      text += concat("\n", std::string(2 * parents.size(), ' '),
                     entry.name.substr(parents.back().size()), ": ");
    }
    parents.push_back(entry.name.empty() ? "" : entry.name + ".");
    text += summary_line(entry, count_parameters(inventory, parents.back()));
  }
  return text;
}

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
