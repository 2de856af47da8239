#pragma once

#include <concepts>

#include "lockstep/ops/arithmetic.hpp"

// The members of `Tensor` that write in place. They add derivatives to the writes of
// tensor/writes.hpp, in the way that regions.hpp describes.
namespace lockstep {
namespace detail {

/// Returns what `x` is, if that rules out a differentiable write to it, and otherwise null.
const char* why_unwritable(const Var& x);
/// Returns whether a write of `value`, which may be undefined, belongs in the graph. Throws if it
/// does but cannot be differentiated.
bool check_write_in_graph(const char* operation, const Var& target, const Var& value);
/// Records that `target` now holds `value`, which broadcasts to it from any device, or a number if
/// that is undefined.
void record_assignment(const char* operation, const Var& target, const Var& value);
/// Records that `target` now holds `result`, a `detach` of it that has since been given a node.
void record_update(const char* operation, const Var& target, const Var& result);

void assign_in_place(const char* operation, const Var& target, const Term& value);
/// Does as `combine_in_place`, for the four functions of arithmetic.
void update_in_place(const char* operation, int function, Linearity linearity, const Var& target,
                     const Term& value);

/// Whether the temporary `x` is a copy from indexing, a write to which would be lost.
bool is_temporary_lookup(const Var& x);
void refuse_temporary_lookup(const Var& x);
/// Whether `+=` and the like give the handle `x` a new tensor in place of writing to it.
bool rebinds(const Var& x, const Term& value, bool is_temporary);

/// Checks at compile time that `value` can be written to a tensor of `T`.
template <class T, class Value>
Term written_term(const char* operation, const Value& value) {
  if constexpr (Number<Value>) {
    require_compatible_with<T, Value>();
  } else {
    static_assert(std::derived_from<Value, Tensor<T>>,
                  "lockstep: the tensors' element types differ; convert one with cast<T>(x)");
    if (!value.defined()) {
      fail(operation, ": the value is an undefined tensor; assign it one first");
    }
  }
  return value;
}

}  // namespace detail

template <class T>
Tensor<T> Tensor<T>::fill_(detail::Scalar value) const {
  detail::assign_in_place("fill_", var_, value);
  return *this;
}

template <class T>
Tensor<T> Tensor<T>::zero_() const {
  detail::assign_in_place("zero_", var_, 0);
  return *this;
}

template <class T>
Tensor<T> Tensor<T>::copy_(const AnyTensor& source) const {
  detail::assign_in_place("copy_", var_, source);
  return *this;
}

template <class T>
template <class F, class Value>
Tensor<T> Tensor<T>::combine(const char* operation, detail::Linearity linearity,
                             const Value& value) const {
  static_assert(F::template accepts<T>,
                "lockstep: this element type has no such arithmetic; convert with cast<float>(x)");
  detail::update_in_place(operation, detail::math::Functions::index_of<F>(), linearity, var_,
                          detail::written_term<T>(operation, value));
  return *this;
}

template <class T>
template <class Value>
bool Tensor<T>::rebinds(const Value& value, bool is_temporary) const {
  if constexpr (Number<Value>) {
    return detail::rebinds(var_, value, is_temporary);
  } else {
    return detail::rebinds(var_, detail::var(value), is_temporary);
  }
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/assignment-inl.hpp"
#endif
