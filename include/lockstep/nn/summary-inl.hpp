#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "lockstep/nn/summary.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ParameterCount count_parameters(const Inventory& inventory,
                                                const std::string& prefix) {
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
  const std::string settings = entry.extra_repr != nullptr ? entry.extra_repr(entry.module) : "";
  if (!settings.empty()) line += concat("(", settings, ")");
  if (count.all == 0) return line;
  return concat(line, "  [", with_commas(count.all), count.all == 1 ? " parameter" : " parameters",
                count.frozen > 0 ? concat(", ", with_commas(count.frozen), " frozen") : "", "]");
}

LOCKSTEP_INLINE std::string summary(const Inventory& inventory) {
  std::string text;
  std::vector<std::string> parents;  // The name prefixes of the current module's ancestors.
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

}  // namespace lockstep::detail
