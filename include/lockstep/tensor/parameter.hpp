#pragma once

#include <concepts>
#include <functional>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

/// Gives the tensor that takes a parameter's or buffer's place in a copy of its module. The copy
/// constructors below consult it while a module is cloned or replicated.
using Substitution = std::function<Var(const Var&)>;

LOCKSTEP_VISIBLE inline const Substitution*& substitution() {
  static thread_local constinit const Substitution* current = nullptr;
  return current;
}

inline Var copied_state(const Var& state) {
  return substitution() != nullptr && state.defined() ? (*substitution())(state) : state;
}

/// Makes a parameter or buffer over dense memory that nothing else uses.
Var new_state(Array values, Role role);
/// Makes one from a tensor. It copies the values unless nothing else holds them or they lie in the
/// user's own memory.
Var state_from(const Var& value, Role role);
/// Unless the shape changes, `state` keeps its identity and device, and so its ties, optimizers and
/// copies.
void assign_state(Var& state, const Var& value, Role role);
/// Moves a parameter or buffer with its gradient, and keeps its identity.
void move_state(const char* operation, const Var& state, Device device);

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

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/parameter-inl.hpp"
#endif
