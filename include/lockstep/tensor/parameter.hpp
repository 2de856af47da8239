#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

/// While a module is being cloned or replicated: what stands for each parameter or buffer in the
/// new module.
using Substitution = std::function<Var(const Var&)>;

LOCKSTEP_VISIBLE inline const Substitution*& substitution() {
  static thread_local constinit const Substitution* current = nullptr;
  return current;
}

inline Var copied_state(const Var& state) {
  return substitution() != nullptr && state.defined() ? (*substitution())(state) : state;
}

/// A new parameter or buffer over dense memory that is its own.
inline Var new_state(Array values, Role role) {
  if (sharded_replica() != nullptr) {
    fail(role == Role::parameter ? "Parameter" : "Buffer", ": one of shape ", values.shape,
         " was made inside a replica, where the others would know nothing of it; make it before ",
         "wrapping, or in update()");
  }
  Var state(std::move(values));
  state->role = role;
  if (role == Role::parameter) {
    state->node = std::make_shared<AccumulateGrad>(state.array());
    state->requires_grad = true;
  }
  return state;
}

/// Copies the values unless nobody else has them, or they are the user's own memory.
LOCKSTEP_ENTRY Var state_from(const Var& value, Role role) {
  if (!value.defined() || value->role == role) return value;
  const Array& array = value.array();
  const bool is_users = array.storage->is_borrowed() && is_dense(array);
  return new_state(is_users || value.owns_memory_alone() ? array : cloned(array), role);
}

/// Keeps the identity and device of `state`, and so its ties, optimizers and copies, unless the
/// shape changes.
LOCKSTEP_ENTRY void assign_state(Var& state, const Var& value, Role role) {
  if (!state.defined() || !value.defined() || state.shape() != value.shape()) {
    if (state.defined() && (!state->copies.expired() || sharded_replica() != nullptr) &&
        (context().replica == nullptr || context().replica->phase != Phase::solo)) {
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
  const std::vector<Var> copies =
      context().replica != nullptr ? std::vector{state} : copies_of(state);
  std::vector<Array> fresh;  // All first, so that running out of memory changes nothing.
  fresh.reserve(copies.size());
  for (const Var& copy : copies) {
    fresh.push_back(empty_array(copy.shape(), copy.array().strides, copy.dtype(), copy.device()));
  }
  for (std::size_t i = 0; i < copies.size(); ++i) replace_memory(copies[i], std::move(fresh[i]));
  overwrite(state.array(), source);
}

/// Moves a parameter or buffer, with its gradient, and keeps its identity.
LOCKSTEP_ENTRY void move_state(const char* operation, const Var& state, Device device) {
  if (state.device() == device) return;
  if (const std::shared_ptr<ReplicatedTensor> copies = state->copies.lock()) {
    fail<DeviceError>(operation, ": '", state.array().storage->label,
                      "' belongs to a DataParallel on ", list_devices(copies->mesh().devices()),
                      " and cannot move to ", device, "; unwrap() that first, or move a clone");
  }
  AccumulateGrad* leaf = state.leaf();
  Array values = transferred(state.array(), device);
  if (leaf != nullptr) {
    if (leaf->grad.defined()) leaf->grad = transferred(leaf->grad, device);
    leaf->health.skip_flag = nullptr;
    // The new device knows nothing of the aborts that have reached the old one.
    const std::optional<AbortNumber> since = leaf->health.last_abort;
    if (since && state.array().queue().void_from(*since)) leaf->health.is_spoiled = true;
    leaf->describe(values);
  }
  replace_memory(state, std::move(values));
}

}  // namespace detail

/// A tensor that is trained. Copying a parameter shares it, which is how weights are tied.
/// Assigning a plain tensor of its shape changes its values, on every replica.
template <class T>
class Parameter : public Tensor<T> {
  static_assert(Floating<T>, "lockstep: a Parameter is float, double or bfloat16; use a Buffer");

 public:
  Parameter() = default;
  Parameter(Tensor<T> value) { this->var_ = detail::state_from(detail::var(value), role); }
  Parameter(const Parameter& other) : Tensor<T>() { this->var_ = detail::copied_state(other.var_); }
  Parameter(Parameter&&) noexcept = default;
  Parameter& operator=(const Parameter&) = default;
  Parameter& operator=(Parameter&&) noexcept = default;
  /// The type is deduced, so that `= {}` means an undefined parameter.
  template <std::derived_from<Tensor<T>> Value>
    requires(!std::same_as<Value, Parameter>)
  Parameter& operator=(const Value& value) {
    detail::assign_state(this->var_, detail::var(value), role);
    return *this;
  }
  ~Parameter() = default;

 private:
  static constexpr detail::Role role = detail::Role::parameter;
};

/// A tensor that is saved, moved and replicated with its module, but not trained.
template <class T>
class Buffer : public Tensor<T> {
 public:
  Buffer() = default;
  Buffer(Tensor<T> value) { this->var_ = detail::state_from(detail::var(value), role); }
  Buffer(const Buffer& other) : Tensor<T>() { this->var_ = detail::copied_state(other.var_); }
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(const Buffer&) = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  template <std::derived_from<Tensor<T>> Value>
    requires(!std::same_as<Value, Buffer>)
  Buffer& operator=(const Value& value) {
    detail::assign_state(this->var_, detail::var(value), role);
    return *this;
  }
  ~Buffer() = default;

 private:
  static constexpr detail::Role role = detail::Role::buffer;
};

template <class T>
Parameter(Tensor<T>) -> Parameter<T>;
template <class T>
Buffer(Tensor<T>) -> Buffer<T>;

}  // namespace lockstep
