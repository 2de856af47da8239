#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::vector<Inventory::TensorEntry> listed_state(const Inventory& inventory,
                                                                 Role role,
                                                                 std::optional<DType> declared) {
  if (context().replica == nullptr) inventory.label_tensors();
  std::vector<Inventory::TensorEntry> entries = inventory.distinct(role);
  for (const auto& [name, handle] : entries) {
    if (!declared || handle->dtype() == *declared) continue;
    fail("parameters: '", name, "' holds ", handle->dtype(), " inside a Sequential of ", *declared,
         "; make layers of different types the members of a struct with LOCKSTEP_MODULE");
  }
  return entries;
}

LOCKSTEP_INLINE Var state_like(const Var& state, Array values) {
  Var copy = new_state(std::move(values), state->role);
  copy->requires_grad = state->requires_grad;
  copy.array().storage->label = state.array().storage->label;
  return copy;
}

LOCKSTEP_INLINE Substitution deep_copies() {
  return [made = std::map<const Variable*, Var>()](const Var& state) mutable {
    Var& copy = made[state.identity()];
    if (!copy.defined()) {
      copy = state_like(state, cloned(state.array()));
      note_clone(copy, state);
      made[copy.identity()] = copy;  // A user's copy constructor may copy the copy again.
    }
    return copy;
  };
}

}  // namespace lockstep::detail
