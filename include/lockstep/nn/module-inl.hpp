#pragma once

#include <map>
#include <utility>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void check_listed_type(const Inventory::TensorEntry& entry, DType declared) {
  if (entry.handle->dtype() == declared) return;
  fail("parameters: '", entry.name, "' holds ", entry.handle->dtype(), " inside a Sequential of ",
       declared, "; make layers of different types the members of a struct with LOCKSTEP_MODULE");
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
