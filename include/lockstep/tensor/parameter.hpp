#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>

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
/// Returns a number that no other parameter of this process has, or 0 for anything else.
std::uint64_t parameter_id(const Var& state);
/// Gives a fresh clone what it must know of its source.
void note_clone(const Var& copy, const Var& source);

/// The last few parameters that one member of a module has held. If another member holds or held
/// one of them too, the two were tied, and an assignment has parted them.
struct FormerParameters {
  /// Call when the member that held the parameter `before` gets `after`, from a member whose own
  /// record is `source`.
  void note_assignment(std::uint64_t before, const Var& after, const FormerParameters& source);

  std::array<std::uint64_t, 4> ids{};  ///< The latest comes first, and 0 stands for none.
};

/// Whether this thread has replaced a parameter since it last called a module.
LOCKSTEP_VISIBLE inline bool& has_replaced_parameter() {
  static thread_local constinit bool has_replaced = false;
  return has_replaced;
}

template <class Handle>
const FormerParameters& former_parameters(const Handle& parameter) {
  return parameter.former_;
}

}  // namespace detail

/// A tensor that is trained. Copying a parameter shares it, which is how weights are tied.
/// Assigning a plain tensor of its shape changes its values, on every replica.
///
/// Giving a tied parameter another shape, or replacing it or its layer, ends the tie. Unless they
/// are tied again, the module warns when it is next called, listed, cloned, wrapped, saved or
/// loaded. To untie on purpose, assign `{}` to the parameter first, or assign the layer its own
/// `clone`.
///
/// Inside a replica a parameter is replicated. It takes only replicated values and constants there,
/// and no new one can be made.
/// ```cpp
/// ls::Parameter<float> token = ls::zeros({1, 1, 256});
/// ```
template <class T>
class Parameter : public Tensor<T> {
  static_assert(Floating<T>,
                "lockstep: a Parameter is float, double, bfloat16 or float16; use a Buffer");

 public:
  Parameter() = default;
  Parameter(Tensor<T> value) { this->var_ = detail::state_from(detail::var(value), role); }
  Parameter(const Parameter& other) : Tensor<T>() {
    this->var_ = detail::copied_state(other.var_);
    if (detail::substitution() == nullptr) former_ = other.former_;
  }
  Parameter(Parameter&&) noexcept = default;
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): both lines allow for it.
  Parameter& operator=(const Parameter& other) {
    former_.note_assignment(detail::parameter_id(this->var_), other.var_, other.former_);
    this->var_ = other.var_;
    return *this;
  }
  Parameter& operator=(Parameter&& other) noexcept {
    former_.note_assignment(detail::parameter_id(this->var_), other.var_, other.former_);
    this->var_ = std::move(other.var_);
    return *this;
  }
  /// Copies the values of a tensor of the same shape, and keeps ties and optimizers. Another shape
  /// makes a new parameter, which a wrapper allows only in `update`. `= {}` leaves it undefined.
  // The type is deduced, so that `= {}` does not come here.
  template <std::derived_from<Tensor<T>> Value>
    requires(!std::same_as<Value, Parameter>)
  Parameter& operator=(const Value& value) {
    const std::uint64_t before = detail::parameter_id(this->var_);
    detail::assign_state(this->var_, detail::var(value), role);
    former_.note_assignment(before, this->var_, {});
    return *this;
  }
  ~Parameter() = default;

 private:
  template <class Handle>
  friend const detail::FormerParameters& detail::former_parameters(const Handle& parameter);

  static constexpr detail::Role role = detail::Role::parameter;
  detail::FormerParameters former_;
};

/// A tensor that is saved, moved and replicated with its module, but not trained. Inside a replica
/// it is replicated, and takes only replicated values and constants.
template <class T>
class Buffer : public Tensor<T> {
 public:
  Buffer() = default;
  Buffer(Tensor<T> value) { this->var_ = detail::state_from(detail::var(value), role); }
  Buffer(const Buffer& other) : Tensor<T>() { this->var_ = detail::copied_state(other.var_); }
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(const Buffer&) = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  /// Takes a tensor's values, on every replica, by the same rules as a `Parameter`.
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
