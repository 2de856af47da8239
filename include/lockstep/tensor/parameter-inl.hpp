#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/autograd/recompute_observer.hpp"
#include "lockstep/backend/devices.hpp"
#include "lockstep/tensor/parameter.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var new_state(Array values, Role role) {
  if (sharded_replica() != nullptr) {
    fail(role == Role::parameter ? "Parameter" : "Buffer", ": one of shape ", values.shape,
         " was made inside a replica, where the others would know nothing of it; make it before ",
         "wrapping, or in update()");
  }
  values.storage->account().set_purpose(Purpose::weight);
  Var state(std::move(values));
  state->role = role;
  if (role == Role::parameter) {
    state->node = std::make_shared<AccumulateGrad>(state.array());
    state->requires_grad = true;
  }
  return state;
}

LOCKSTEP_INLINE Var state_from(const Var& value, Role role) {
  if (!value.defined() || value->role == role) return value;
  const Array& array = value.array();
  const bool is_users = array.storage->is_borrowed() && is_dense(array);
  return new_state(is_users || value.owns_memory_alone() ? array : cloned(array), role);
}

LOCKSTEP_INLINE void assign_state(Var& state, const Var& value, Role role) {
  if (!state.defined() || !value.defined() || state.shape() != value.shape()) {
    if (state.defined() &&
        (replicated_tensor_of(state) != nullptr || sharded_replica() != nullptr) &&
        (context().replica == nullptr || context().replica->phase != Phase::independent)) {
      fail<ShapeError>("assignment: '", state.array().storage->label, "', of shape ", state.shape(),
                       ", belongs to a DataParallel; give it a value of that shape, or replace it ",
                       "in update()");
    }
    state = state_from(value, role);
    return;
  }
  refuse_per_shard_state("assignment", state, value.sharding());
  const bool is_in_forward = sharded_replica() != nullptr || context().unwrapped_batch >= 0;
  if (is_in_forward && role == Role::parameter && needs_graph({value})) {
    fail("assignment: the value for '", state.array().storage->label, "' has a gradient, which ",
         "would be lost; keep a computed weight in a local Tensor, or detach() it");
  }
  const Array source = value.array();  // NOLINT(performance-unnecessary-copy-initialization)
  if (RecomputeObserver* run = recompute_observer()) {
    run->on_assign(state, value);
    if (run->is_rerun) {
      // The assignment will be undone, so the other copies must not hear of it.
      state->array =
          empty_array(state.shape(), state.array().strides, state.dtype(), state.device());
      return overwrite(state.array(), source);
    }
  }
  const std::vector<Var> copies =
      context().replica != nullptr ? std::vector{state} : copies_of(state);
  // All memory is taken first, so that running out of it changes nothing.
  std::vector<Array> fresh;
  fresh.reserve(copies.size());
  for (const Var& copy : copies) {
    fresh.push_back(empty_array(copy.shape(), copy.array().strides, copy.dtype(), copy.device()));
  }
  for (std::size_t i = 0; i < copies.size(); ++i) replace_memory(copies[i], std::move(fresh[i]));
  overwrite(state.array(), source);
}

LOCKSTEP_INLINE void move_state(const char* operation, const Var& state, Device device) {
  if (state.device() == device) return;
  if (const ReplicaGroup group = replica_group_of(state); group.is_replicated()) {
    fail<DeviceError>(operation, ": '", state.array().storage->label,
                      "' belongs to a DataParallel on ", list_devices(group.devices()),
                      " and cannot move to ", device, "; unwrap() that first, or move a clone");
  }
  AccumulateGrad* leaf = state.leaf();
  const Scoped weight(allocation_purpose(), Purpose::weight);
  Array values = transferred(state.array(), device);
  if (leaf != nullptr) {
    const Scoped gradient(allocation_purpose(), Purpose::gradient);
    if (has_gradient(state)) leaf->own_gradient = transferred(gradient_of(state), device);
    leaf->own_health.skip_flag = nullptr;
    // The new device knows nothing of the aborts that have reached the old one.
    const std::optional<AbortNumber> since = leaf->own_health.last_abort;
    if (since && state.array().queue().void_from(*since)) leaf->own_health.is_spoiled = true;
    leaf->describe(values);
  }
  replace_memory(state, std::move(values));
}

LOCKSTEP_INLINE std::uint64_t parameter_id(const Var& state) {
  return state.defined() && state.leaf() != nullptr ? state.leaf()->order.index : 0;
}

LOCKSTEP_INLINE void note_clone(const Var& copy, const Var& source) {
  if (copy.leaf() == nullptr) return;
  copy.leaf()->cloned_from = parameter_id(source);
  copy.leaf()->loaded_values = copies_of(source).front().leaf()->loaded_values;
}

LOCKSTEP_INLINE void FormerParameters::note_assignment(std::uint64_t before, const Var& after,
                                                       const FormerParameters& source) {
  const std::uint64_t id = parameter_id(after);
  // Whoever empties a member, or replaces its parameter with a clone of it, means to untie it.
  if (id == 0 || (before != 0 && after.leaf()->cloned_from == before)) {
    ids.fill(0);
  } else if (before == 0) {
    ids = source.ids;
  } else if (before != id) {
    std::shift_right(ids.begin(), ids.end(), 1);
    ids.front() = before;
    has_replaced_parameter() = true;
  }
}

}  // namespace lockstep::detail
